from math import e, exp, log

import pytest
import torch
from torch import nn

from ltood.config import Config
from ltood.methods.contrastive import CONTRASTIVE, PROJECTED, ContrastRows, tail_classes

AXES = torch.eye(PROJECTED)


def term(name="pascl", **settings):
    module = CONTRASTIVE[name](Config(temperature=1, **settings), PROJECTED, 2)
    module.projection = nn.Identity()
    return module


def views(axes, labels, images=None, valid=None):
    """Class 0 is head, class 1 is tail and -1 marks outliers. Each row lies along one axis."""
    labels, rows = torch.tensor(labels), len(labels)
    images, valid = torch.tensor(images or range(rows)), torch.tensor(valid or [True] * rows)
    return ContrastRows(AXES[axes], torch.zeros(rows, 2), labels, images, valid, labels == 1)


LABELS = [1, 1, 0, 0, -1, -1]


def test_pascl_worked_case():
    assert float(term()(views([0, 0, 1, 1, 2, 2], LABELS))) == pytest.approx(log((e + 2) / e))


def test_head_classes_play_no_part_and_outliers_do():
    before = term()(views([0, 0, 1, 1, 2, 2], LABELS))
    assert term()(views([0, 0, 0, 5, 2, 2], LABELS)) == before
    assert term()(views([0, 0, 1, 1, 0, 2], LABELS)) > before
    assert term()(views([0, 0, 1, 1, 2, 3], LABELS)) == before  # outliers are never each other's positives


def test_no_tail_image_gives_zero_and_one_gives_a_finite_loss():
    assert term()(views([0, 1, 2], [0, 0, -1])) == 0
    assert float(term()(views([0, 0, 1], [1, 1, 0]))) == pytest.approx(0)
    assert float(term()(views([0, 0, 1], [1, 1, -1]))) == pytest.approx(log((e + 1) / e))


def test_padding_plays_no_part():
    assert float(term()(views([0, 0, 1], [1, 1, 1], valid=[True, True, False]))) == pytest.approx(0)


def test_partiality_and_asymmetry_switch_off():
    batch = views([0, 0, 1, 1, 2, 3], LABELS)
    assert float(term(partial=False)(batch)) == pytest.approx(log((e + 4) / e))
    assert float(term(asymmetric=False)(batch)) == pytest.approx((log((e + 2) / e) + log(3)) / 2)
    assert float(term("supcon")(batch)) == pytest.approx(log((e + 2) / e))
    assert term("none")(batch) == 0


def test_tail_classes_follow_counts_not_numbers():
    counts = torch.tensor([5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50])
    order = torch.randperm(10, generator=torch.Generator().manual_seed(0))
    assert tail_classes(counts, 0.4).tolist() == [False] * 6 + [True] * 4
    assert torch.equal(tail_classes(counts[order], 0.4), tail_classes(counts, 0.4)[order])


def test_kcl_takes_the_other_view_and_six_more():
    kcl = term("kcl")
    kcl(views([1] * 10, [1] * 10))  # fills the queue
    assert float(kcl(views([0, 0], [1, 1], images=[0, 0]))) == pytest.approx(log(e + 10) - 1 / 7)


def test_paco_worked_case():
    assert float(term("paco")(views([0, 0], [1, 1]))) == pytest.approx(log(2 + e) - 0.05 / 1.05)


def test_dro_lt_worked_case():
    # Each image is its class's centroid: at distance 0 + ε from it, and √2 from the other.
    assert float(term("dro-lt")(views([0, 1], [0, 1])).detach()) == pytest.approx(log(1 + exp(1 - 2**0.5)), abs=1e-3)
