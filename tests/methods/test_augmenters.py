import numpy as np
import pytest
import torch
import toy
from torch import nn

from ltood.config import Config
from ltood.data.store import ImageStore
from ltood.methods import augmenters
from ltood.methods.operations import OPERATIONS
from ltood.network.backbone import create_backbone
from ltood.network.branch import Branch
from ltood.training.batches import Batches

LABELS = torch.repeat_interleave(torch.tensor([28, 4]))
CONFIG = Config(backbone="test_resnet", weights="random", image_size=32, tuned_blocks="all", neck_width=0, steps=400)


def prepared(name, backbone=None):
    """Class 0 is black and class 1 is white."""
    pixels = np.broadcast_to(255 * LABELS.numpy().astype(np.uint8)[:, None, None, None], (32, 32, 32, 3))
    batches = Batches(CONFIG, ImageStore(pixels, np.arange(32)), LABELS, 0)
    augmenter = augmenters.AUGMENTERS[name](batches, backbone)
    batches.amend = augmenter.amend
    return augmenter, batches


def test_all_22_operations_change_a_picture_and_keep_its_size():
    image = toy.picture("red", size=(32, 32))
    changed = [operation(image, 0.2, 1) for operation in OPERATIONS]
    assert len({picture.tobytes() for picture in (image, *changed)}) == 23
    assert {picture.size for picture in changed} == {image.size}


def test_curriculum_levels_rise_where_the_model_is_right_and_fall_elsewhere():
    curriculum, batches = prepared("curriculum")
    branch = Branch(CONFIG.changed(head="linear"), 1, 2)
    branch.classifier.load_state_dict({"weight": torch.zeros(2, 1), "bias": torch.tensor([1.0, 0])})
    for before, after in (([3, 3], [4, 2]), ([10, 0], [10, 0])):
        curriculum.levels.copy_(torch.tensor(before))
        curriculum.before_epoch(lambda pixels: torch.zeros(len(pixels), 1), branch, 0)
        assert curriculum.levels.tolist() == after
    batch = batches[0]
    assert (batch["inputs"][batch["labels"] == 1] == 255).all()
    assert batch["inputs"][batch["labels"] == 0].any()


def test_cmo_shares_are_the_pasted_areas():
    cmo, batches = prepared("cmo")
    areas, donors = [], []
    for step in range(10, 390):
        batch = batches[step]
        mixed = cmo(lambda images: images.mean((1, 2, 3)), None, batch["inputs"] / 255, batch)
        whiteness = torch.zeros(32).index_add(0, mixed.rows, mixed.shares * mixed.labels)
        assert torch.allclose(whiteness, mixed.features, atol=1e-5)
        areas.append(mixed.shares[32:].mean())
        donors.append(mixed.labels[32:].float().mean())
    assert np.mean(donors) == pytest.approx(0.5, abs=0.02)
    assert float(batch["counts"][1]) == pytest.approx(4 + np.mean(areas) * 12, abs=0.3)


def test_ofa_mixes_specific_rare_positions_with_generic_head_ones():
    rare, head = torch.tensor([[[1.0], [2], [3]]]), torch.tensor([[[10.0], [20], [30]]])
    activation = torch.tensor([[0.0, 0.9, 1]])
    assert float(augmenters.Ofa.mix(rare, activation, head, activation, torch.tensor([[0.8]]))) == pytest.approx(4.0)


def test_rsg_moves_a_rare_map_by_a_head_maps_offset_from_its_centre():
    backbone = create_backbone(CONFIG)
    rsg, batches = prepared("rsg", backbone)
    rsg.transform = nn.Identity()
    nn.init.constant_(rsg.centres, 2.0)
    maps = torch.tensor([5.0, 1.0]).view(2, 1, 1, 1).expand(2, rsg.centres.shape[2], 2, 2)
    twins, _ = rsg.generate(maps, torch.tensor([0, 1]), torch.tensor([1]), torch.tensor([0]))
    assert (twins == 1 + (5 - 2)).all()
    for step, twins in ((0, 0), (399, 4)):
        batch = batches[step]
        assert rsg(backbone, None, batch["inputs"] / 255, batch).labels[32:].tolist() == [1] * twins
