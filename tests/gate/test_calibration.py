import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ltood.gate.calibration import Calibration, class_balanced_weights
from ltood.training.confidence import fit_softening


def calibration(scores, labels=None, chances=None):
    labels = np.zeros(len(scores), int) if labels is None else np.unique(labels, return_inverse=True)[1]
    weights = class_balanced_weights(labels, np.bincount(labels))
    return Calibration(np.array(scores, np.float32), weights, labels, labels, chances, chances)


def test_equal_weights_give_the_conformal_p_value():
    found = calibration(range(1, 20)).p_values(np.array([0, 19, 19.5]))
    assert found.tolist() == pytest.approx([1, 2 / 20, 1 / 20])


@given(st.lists(st.tuples(st.integers(-9, 9), st.integers(0, 3)), min_size=1), st.floats(0.01, 1))
def test_p_values_and_the_threshold_agree(images, keep):
    held, probes = calibration(*zip(*images)), np.arange(-10, 10.5, 0.5)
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
    assert "no image can be rejected" in notes[0] and "needs 200" in notes[0] and "--keep 0.9" in notes[0]


def test_label_sets_use_the_conformal_order_statistic():
    held = calibration(range(99), chances=np.arange(1, 100) / 100)
    assert held.least_chance(0.895) == pytest.approx(0.09)
    assert held.least_chance(1) == 0


def test_the_true_temperature_is_recovered():
    torch.manual_seed(0)
    logits = 3 * torch.randn(20_000, 5)
    labels = torch.multinomial((logits / 2.5).softmax(1), 1)[:, 0]
    assert fit_softening(logits, labels, torch.ones(20_000)) == pytest.approx(2.5, rel=0.05)
