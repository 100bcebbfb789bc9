from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import toy
from PIL import Image

import ltood
from ltood import config
from ltood.data.resizing import to_square
from ltood.network.backbone import Backbone
from ltood.network.lean_vit import LeanVit, plain_vit_shape
from ltood.network.padding import patch_weights


def square(width, height, size=224):
    noise = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    return torch.tensor(to_square(Image.fromarray(noise), size, "pad")).permute(2, 0, 1)[None]


@pytest.mark.parametrize(
    ("width", "height", "rows", "columns"),
    [(400, 300, 12, 16), (300, 400, 16, 12), (224, 170, 14, 16), (90, 90, 16, 16), (900, 30, 2, 16)],
)
def test_the_picture_keeps_every_patch_and_the_padding_a_fifth(width, height, rows, columns):
    weights = patch_weights(square(width, height)[0], 14).view(16, 16)
    picture = torch.zeros(16, 16, dtype=torch.bool)
    picture[8 - rows // 2 : 8 + rows // 2, 8 - columns // 2 : 8 + columns // 2] = True
    assert (weights[picture] == 1).all() and weights.sum().item() == pytest.approx(256)
    assert weights[~picture].count_nonzero().item() == pytest.approx((~picture).sum().item() / 5, abs=2)


def test_a_speck_on_a_flat_ground_stays():
    pixels = torch.full((3, 224, 224), 9, dtype=torch.uint8)
    assert patch_weights(pixels, 14).count_nonzero() == 52
    pixels[2, 223, 20] = 10
    assert patch_weights(pixels, 14).view(16, 16)[15, 1] == 1


@pytest.mark.parametrize("fused", [True, False])
def test_but_for_positions_the_features_are_exact(fused):
    torch.manual_seed(0)
    exact = Backbone(timm.create_model("test_vit", img_size=128, num_classes=0), normalize=True).eval()
    exact.network.pos_embed.data.zero_()
    lean = LeanVit(exact.state_dict(), plain_vit_shape(exact, 128), torch.device("cpu"), torch.float32, True)
    lean.fused_attention, pixels = fused, square(90, 30, 128)
    assert torch.allclose(lean(pixels), exact(pixels), atol=1e-4)


def test_only_a_model_that_was_made_so_skips_padding(model_folder, monkeypatch):
    monkeypatch.setattr(config, "MEASURED_BACKBONES", (toy.BACKBONE["backbone"],))
    assert ltood.load(model_folder).predictors[0].config.skips_padding
    for folder in Path(__file__).parents[1].glob("inference/format-*/*/model.json"):
        assert not any(one.config.skip_padding for one in ltood.load(folder.parent).predictors)
