"""The gate for groups and for --only, and the counts, on made-up scores."""

import numpy as np
import pytest

from ltood.gate.calibration import Calibration
from ltood.gate.tail import p_value_steps
from ltood.inference.counts import Census
from ltood.inference.restriction import restricted
from ltood.inference.specimens import Specimens
from ltood.inference.verdicts import Judged, Result


def gate_of(scores, groups, mistaken=0.0):
    """Two classes, of which the first is sometimes taken for the second."""
    ones, labels = np.ones(len(scores)), groups % 2
    predicted = labels | (np.random.default_rng(1).random(len(scores)) < mistaken)
    held = scores, ones / len(scores), labels
    return Calibration(*held, predicted, ones, ones, groups, *p_value_steps(*held, groups))


def tracks(rng, count, length, correlation):
    shared = np.sqrt(correlation) * rng.normal(size=count).repeat(length)
    return shared + np.sqrt(1 - correlation) * rng.normal(size=count * length), np.arange(count).repeat(length)


@pytest.mark.parametrize(("length", "correlation"), [(1, 0.3), (8, 0.3), (8, 0.9)])
def test_known_groups_of_any_size_are_rejected_at_the_stated_rate(length, correlation):
    rng = np.random.default_rng(0)
    gate, (scores, groups) = gate_of(*tracks(rng, 4000, 4, correlation)), tracks(rng, 1200, length, correlation)
    images = (
        Judged(Result(str(row), "known", ood_score=score), np.ones(2), features=np.ones(1))
        for row, score in enumerate(scores)
    )
    judged = Specimens(gate, lambda path: f"track {groups[int(path)]}").judge_together(images, iter)
    assert gate.rejects(np.array([one.result.ood_score for one in judged]), 0.95).mean() == pytest.approx(
        0.05, abs=0.02
    )


@pytest.mark.parametrize(("mistaken", "by_the_gate"), [(0, 0.05), (0.02, 0.03), (0.3, 0.025)])
def test_the_gate_makes_up_for_allowed_images_that_look_excluded(mistaken, by_the_gate):
    rng = np.random.default_rng(0)
    gate = restricted(gate_of(*tracks(rng, 8000, 1, 0), mistaken), np.array([True, False]), 0.95)
    assert gate.rejects(gate.scores, 0.95).mean() == pytest.approx(by_the_gate, abs=0.006)


def test_a_count_allows_for_strangers_that_passed_the_gate():
    rng = np.random.default_rng(0)
    census = Census(gate_of(*tracks(rng, 200, 1, 0)), 0.95, 2)
    for label, scores in ((0, rng.normal(size=20)), (0, rng.uniform(0.7, 1.6, 42)), (1, rng.normal(size=62))):
        for score in scores:
            census.add(np.roll([0.99, 0.01], label), score)
    roses, tulips = census.counts(np.ones(2))
    assert (roses.images, roses.unfamiliar, tulips.unfamiliar) == (pytest.approx(62), True, False)
    assert roses.low <= 20 and 55 < tulips.low < 62 < tulips.high < 69
