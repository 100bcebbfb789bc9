import torch
import torch.nn.functional as F

from ltood.config import Config
from ltood.data.augmentation import DRAWS, augmented

PIXELS = torch.randint(256, (1, 3, 32, 32), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
PLAIN = Config(crop="none", flip=False, jitter=0)


def view(draws, **changes):
    values = torch.full((1, DRAWS), 0.5)
    for position, value in draws.items():
        values[0, position] = value
    return augmented(PIXELS, values, PLAIN.changed(**changes))


def test_a_shift_is_a_crop_of_the_zero_padded_image():
    padded = F.pad(PIXELS / 255, (4, 4, 4, 4))
    assert torch.equal(view({0: 0.0, 1: 0.999}, crop="shift"), padded[..., 8:, :32])
    assert torch.equal(view({4: 0.1}, flip=True), PIXELS.flip(3) / 255)


def test_a_third_of_a_turn_in_hue_swaps_the_channels():
    turned = view({9: 0.5 + 1 / 3}, jitter=1.0)  # hue reaches a quarter turn at most, so this is 60 degrees
    twice = augmented(
        turned * 255, torch.tensor([[0.5] * 9 + [0.5 + 1 / 3] + [0.5] * (DRAWS - 10)]), PLAIN.changed(jitter=1.0)
    )
    unclipped = ((turned > 0) & (turned < 1)).all(1, keepdim=True).expand_as(turned)
    assert torch.allclose(twice[unclipped], (PIXELS / 255).roll(1, 1)[unclipped], atol=1e-4)


def test_cutout_greys_one_square():
    assert (view({}, cutout=0.25) == 0.5).all(1).sum() == 64


def test_turning_is_by_right_angles_and_brightness_scales():
    assert torch.equal(view({13: 0.3}, turn=True), PIXELS.rot90(1, (2, 3)) / 255)
    assert torch.allclose(view({15: 0.0}, brightness=0.2), 0.8 * PIXELS / 255)
