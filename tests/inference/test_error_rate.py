import math

import numpy as np
import pytest

from ltood.gate.calibration import Calibration
from ltood.inference.error_rate import find_cut, shortfall, upper_bound
from ltood.inference.held_out import Rehearsal, rehearse


def draw(rng, images, copies=1, boast=1.0):
    """Two classes. The odds of an error are `boast` times what the confidence says."""
    labels, odds = rng.integers(2, size=images), np.exp(-np.abs(rng.normal(0, 3, images)))
    wrong = rng.random(images) < boast * odds / (1 + boast * odds)
    columns = labels, labels ^ wrong, 1 / (1 + odds), np.ones(images, bool), np.ones(images), np.arange(images)
    return Rehearsal(*(np.repeat(column, copies) for column in columns))


@pytest.mark.parametrize(("copies", "boast"), [(1, 1), (1, 2), (6, 1)])
def test_the_rate_holds_nine_times_in_ten_and_wastes_little(copies, boast):
    rng = np.random.default_rng(0)
    new = draw(rng, 50_000, boast=boast)
    wrong = new.labels != new.predicted
    cuts = [find_cut(draw(rng, 300, copies, boast), 0.05).confidence for _ in range(60)]
    rates = np.array([wrong[new.confidences > cut].sum() / max(1, (new.confidences > cut).sum()) for cut in cuts])
    assert (rates <= 0.05).mean() >= 0.83
    assert np.median(rates) > 0.025


def test_the_escape_rate_counts_the_other_classes():
    rng = np.random.default_rng(0)
    new = draw(rng, 50_000)
    cuts = [find_cut(draw(rng, 600), 0.05, passed=0).confidence for _ in range(60)]
    rates = np.array([((new.predicted == 0) & (new.confidences > cut))[new.labels == 1].mean() for cut in cuts])
    assert (rates <= 0.05).mean() >= 0.83
    assert np.median(rates) > 0.025


def test_the_bound_with_no_error_is_the_known_one():
    assert upper_bound(np.zeros(1), 45) == pytest.approx(1 - 0.1 ** (1 / 45))


@pytest.mark.parametrize("passed", [None, 0])
def test_a_few_groups_support_no_rate_however_many_images_they_hold(passed):
    held = draw(np.random.default_rng(0), 20, copies=50)
    held = held._replace(predicted=held.labels, confidences=np.full(1000, 0.999))
    cut = find_cut(held, 0.05, passed)
    assert (cut.confidence, cut.marked) == (math.inf, 1)
    assert 45 <= cut.groups_needed <= 50
    assert f"About {cut.groups_needed} like them" in shortfall(cut, 0.05, None)
    assert find_cut(held._replace(groups=np.arange(1000)), 0.05, passed).marked == 0


def test_more_images_are_not_asked_for_where_they_would_not_help():
    held = draw(np.random.default_rng(0), 200)
    cut = find_cut(held._replace(predicted=1 - held.labels), 0.05)
    assert cut.groups_needed is None and "improve the model" in shortfall(cut, 0.05, None)


def test_held_out_images_are_judged_again_under_another_mix():
    chances, ones = np.array([[0.6, 0.4], [0.9, 0.1]]), np.ones(2)
    labels, classes = np.array([1, 0]), np.array([[0, 1], [0, 1]])
    gate = Calibration(
        0 * ones, ones / 2, labels, classes[:, 0], chances[:, 0], ones, labels, ones[:1], np.array([1, 0.01]),
        top_classes=classes, top_chances=chances,
    )  # fmt: skip
    held = rehearse(gate, 0.95, np.array([0.2, 0.8]), None)
    assert held.predicted.tolist() == [1, 0]
    assert held.confidences == pytest.approx([0.32 / 0.44, 0.18 / 0.26])
    assert held.weights[0] == pytest.approx(4 * held.weights[1])
    assert not rehearse(gate, 0.95, None, np.array([False, True])).accepted.any()
