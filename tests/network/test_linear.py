import pytest
import torch
import torch.nn.functional as F
import toy

import ltood
from ltood import config
from ltood.network.linear import Int8Linear, onednn_linear, works
from ltood.system.device import Hardware

pytestmark = pytest.mark.skipif(not Hardware(torch.device("cpu")).x86, reason="int8 runs on x86 only")


def test_int8_is_exact_for_the_class_token_and_close_for_the_patches():
    torch.manual_seed(0)
    weight, bias = torch.randn(48, 64), torch.randn(48)
    x = 50 * torch.randn(64) + torch.randn(2, 30, 64) * torch.logspace(-1, 1, 30)[:, None]  # a large shared part
    layer, expected = Int8Linear(weight, bias), F.linear(x, weight, bias)
    found = layer(x)
    assert torch.allclose(found[:, 0], expected[:, 0], atol=1e-3)
    assert torch.allclose(layer(x[:, :1]), expected[:, :1], atol=1e-3)
    spread = (expected - expected.mean(1, keepdim=True)).norm(dim=2)
    assert 0.001 < ((found - expected).norm(dim=2) / spread).max() < 0.03
    assert torch.allclose(layer(x[1:]), found[1:], atol=1e-3)


def test_int8_survives_extreme_and_constant_inputs():
    layer = Int8Linear(torch.ones(16, 64), torch.zeros(16))
    signs = torch.tensor([0.0, 1, -1])[None, :, None]
    assert torch.allclose(layer(signs.expand(-1, -1, 64)), 64 * signs, atol=1e-3)
    assert torch.equal(layer(torch.ones(1, 3, 64)), torch.full((1, 3, 16), 64.0))


def test_int8_is_used_only_where_it_pays_and_is_measured(model_folder, data, monkeypatch):
    def features(weights="pretrained"):
        own = ltood.load(model_folder).predictors[0].trunk
        own.config = own.config.changed(weights=weights)
        return torch.tensor(list(own.encode([str(data.test / "red/100.png")], cached=True))[0].output)

    monkeypatch.setattr(Hardware, "dtype", torch.float32)
    exact = features()
    monkeypatch.setattr(config, "MEASURED_BACKBONES", (toy.BACKBONE["backbone"],))
    assert not torch.equal(features(), exact)  # nor are its features taken from the cache
    assert F.cosine_similarity(features(), exact) > 0.999
    assert torch.equal(features("random"), exact)
    monkeypatch.setenv("LTOOD_FP32", "1")
    assert torch.equal(features(), exact)


def removed(*arguments):
    raise AttributeError("no such operator")


@pytest.mark.parametrize("changed", [removed, lambda x, *rest: torch.zeros(*x.shape[:2], 32)])
def test_public_operators_take_over_from_private_ones_that_changed(changed, model_folder, monkeypatch, request):
    def features():
        own = ltood.load(model_folder).predictors[0].trunk
        own.config = own.config.changed(weights="pretrained")
        return torch.tensor(next(own.encode([toy.picture("red")])).output)

    monkeypatch.setattr(Hardware, "dtype", torch.float32)
    exact = features()
    assert works(onednn_linear) and works(Int8Linear)
    works.cache_clear()
    request.addfinalizer(works.cache_clear)
    monkeypatch.setattr(config, "MEASURED_BACKBONES", (toy.BACKBONE["backbone"],))
    monkeypatch.setattr(torch.ops.mkldnn, "_linear_pointwise", changed)
    monkeypatch.setattr(torch.ops.onednn, "qlinear_pointwise", changed)
    assert torch.allclose(features(), exact, atol=1e-4)
