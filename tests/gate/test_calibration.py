import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from ltood.gate.calibration import Calibration, class_balanced_weights
from ltood.gate.tail import p_value_steps
from ltood.inference.migration import migrated_calibration
from ltood.inference.record import Split
from ltood.training.confidence import fit_softening


def calibration(scores, labels=None, chances=None):
    labels = np.zeros(len(scores), int) if labels is None else np.unique(labels, return_inverse=True)[1]
    weights = class_balanced_weights(labels, np.bincount(labels))
    scores, groups = np.array(scores, np.float32), np.arange(len(labels))
    steps = p_value_steps(scores, weights, labels, groups)
    return Calibration(scores, weights, labels, labels, chances, chances, groups, *steps)


def test_earlier_formats_keep_the_conformal_p_value():
    stored = {key: value for key, value in vars(calibration(range(1, 20))).items() if key != "steps"}
    found = Calibration(**migrated_calibration(stored, Split(None))).p_values(np.array([0, 19, 19.5]))
    assert found.tolist() == pytest.approx([1, 2 / 20, 1 / 20])


@pytest.mark.parametrize("keep", [0.8, 0.95, 0.99])
def test_few_images_use_the_whole_allowance(keep):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(4), [60, 25, 10, 5])
    thresholds = np.array([calibration(rng.normal(size=100), labels).threshold(keep) for _ in range(60)])
    assert norm.sf(thresholds).mean() == pytest.approx(1 - keep, rel=0.2, abs=0.005)


@pytest.mark.parametrize("bend", [lambda x: -np.exp(-x), np.exp], ids=["bounded above, as msp is", "long tailed"])
def test_the_rate_holds_for_a_skewed_score(bend):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(4), [200, 60, 25, 10])
    new = bend(rng.normal(np.arange(4) / 2, size=(2000, 4)))
    rates = [calibration(bend(rng.normal(labels / 2)), labels).rejects(new, 0.95).mean() for _ in range(40)]
    assert 0.04 < np.mean(rates) < 0.065


def test_two_odd_images_of_a_rare_class_do_not_set_the_threshold():
    scores, labels = np.random.default_rng(0).normal(size=200), np.repeat(np.arange(4), [120, 50, 22, 8])
    plain = calibration(scores, labels).threshold(0.95)
    scores[-2:] = 30  # together they weigh 6%
    assert calibration(scores, labels).threshold(0.95) < plain + 1


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 3)), min_size=1), st.floats(0.01, 1))
def test_p_values_and_the_threshold_agree(images, keep):
    held, probes = calibration(*zip(*images)), np.arange(-90, 90.5, 0.5)
    p_values = held.p_values(probes)
    assert held.weights.sum() == pytest.approx(1)
    assert p_values[0] == 1 and p_values[-1] > 0 and (np.diff(p_values) <= 0).all()
    assert ((p_values <= 1 - keep) == (probes > held.threshold(keep))).all()
    assert not held.rejects(probes, 1).any()


def test_rare_classes_weigh_as_much_as_common_ones_and_the_rarest_are_pooled():
    labels = np.repeat([0, 1, 2], [100, 9, 3])
    weights = class_balanced_weights(labels, np.array([1000, 30, 10, 2]))
    assert weights[:100].sum() == pytest.approx(1 / 4)
    assert weights[100:].tolist() == pytest.approx([3 / 48] * 12)  # they also speak for the class with none


def test_the_rate_holds_on_average_over_classes():
    rng, rates = np.random.default_rng(0), []
    labels = np.repeat(np.arange(4), [300, 100, 30, 10])
    for _ in range(200):
        held = calibration(rng.normal(labels / 2), labels)
        rates.append(held.rejects(rng.normal(np.arange(4) / 2, size=(500, 4)), 0.9).mean())
    assert 0.08 < np.mean(rates) < 0.11


def test_too_few_images_are_said_with_what_would_do(notes):
    calibration(range(100)).warn_if_short(0.95)
    assert not notes
    calibration(range(50)).warn_if_short(0.99)
    assert "a rough guess" in notes[0] and "needs 200" in notes[0] and "--keep 0.9" in notes[0]


def test_label_sets_use_the_conformal_order_statistic():
    held = calibration(range(99), chances=np.arange(1, 100) / 100)
    assert held.least_chance(0.895) == pytest.approx(0.09)
    assert held.least_chance(1) == 0


def test_the_true_temperature_is_recovered():
    torch.manual_seed(0)
    logits = 3 * torch.randn(20_000, 5)
    labels = torch.multinomial((logits / 2.5).softmax(1), 1)[:, 0]
    assert fit_softening(logits, labels, torch.ones(20_000)) == pytest.approx(2.5, rel=0.05)
