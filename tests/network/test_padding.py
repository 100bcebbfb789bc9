import numpy as np
import pytest
import torch
import toy
from PIL import Image

import ltood
from ltood import config
from ltood.data.resizing import to_square
from ltood.network.padding import needed_tokens


def square(width, height, size=224):
    noise = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    return torch.tensor(to_square(Image.fromarray(noise), size, "pad")).permute(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("width", "height", "rows", "columns"),
    [(400, 300, 12, 16), (300, 400, 16, 12), (224, 170, 14, 16), (90, 90, 16, 16), (900, 3, 2, 16)],
)
def test_every_patch_with_a_pixel_of_the_picture_stays(width, height, rows, columns):
    needed = needed_tokens(square(width, height), 14, 1)[0]
    expected = torch.zeros(16, 16, dtype=torch.bool)
    expected[8 - rows // 2 : 8 + rows // 2, 8 - columns // 2 : 8 + columns // 2] = True
    assert needed[0] and torch.equal(needed[1:], expected.flatten())


def test_a_speck_on_a_flat_ground_stays_and_so_does_the_middle_of_a_blank():
    pixels = torch.full((2, 3, 70, 70), 9, dtype=torch.uint8)
    pixels[0, 2, 69, 20] = 10
    speck, blank = needed_tokens(pixels, 14, 0).view(2, 5, 5)
    assert speck[:, 1:4].all() and speck.sum() == 15
    assert blank[2, 2] and blank.sum() == 1


@pytest.mark.parametrize("alone", [True, False])
def test_scoring_and_the_plain_module_skip_the_same_tokens(data, tmp_path, monkeypatch, alone):
    monkeypatch.setattr(config, "MEASURED_BACKBONES", (toy.BACKBONE["backbone"],))
    monkeypatch.setenv("LTOOD_FP32", "1")
    if alone:
        monkeypatch.setattr("ltood.system.device.Hardware.pixels_per_batch", 1)
    settings = toy.BACKBONE | {"image_size": 64, "steps": 2, "aux_steps": 1, "folds": 2}
    trunk = ltood.train(data.train, tmp_path / "model", recipe="fast", settings=settings).predictors[0].trunk
    pixels, module = torch.cat([square(90, 30, 64), square(50, 50, 64)]), trunk.module()
    features = trunk.embed(pixels, "")
    assert torch.allclose(features, module(pixels), atol=1e-4)
    module.skips_padding = False
    assert (features - module(pixels)).abs().amax(1).gt(1e-3).tolist() == [True, False]
