import pytest
import timm
import torch

from ltood.network.backbone import Backbone
from ltood.network.lean_vit import LeanVit, plain_vit_shape


def backbone(**options):
    torch.manual_seed(0)
    network = timm.create_model("test_vit", img_size=48, num_classes=0, **options)
    for weight in network.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return Backbone(network, normalize=True).eval()


@pytest.mark.parametrize("options", [{}, {"init_values": 0.5}, {"reg_tokens": 2, "no_embed_class": True}])
def test_it_agrees_with_timm(options):
    reference = backbone(**options)
    pixels, shape = torch.randint(256, (3, 3, 48, 48), dtype=torch.uint8), plain_vit_shape(reference, 48)
    for dtype, tolerance in ((torch.float32, 1e-4), (torch.bfloat16, 0.1)):
        lean = LeanVit(reference.state_dict(), shape, torch.device("cpu"), dtype)
        assert torch.allclose(lean(pixels), reference(pixels), atol=tolerance)


@pytest.mark.parametrize(
    "options", [{"qk_norm": True}, {"act_layer": "relu"}, {"global_pool": "avg"}, {"pre_norm": True}]
)
def test_other_transformers_are_left_to_timm(options):
    assert plain_vit_shape(backbone(**options), 48) is None


def test_only_the_last_blocks_are_tuned():
    tuned = backbone()
    tuned.tune_last(2)
    names = {".".join(name.split(".")[:2]) for name, w in tuned.network.named_parameters() if w.requires_grad}
    assert names == {"blocks.4", "blocks.5", "norm.weight", "norm.bias"}
