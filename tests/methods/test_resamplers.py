import numpy as np
import pytest
from imblearn import over_sampling, under_sampling

from ltood.methods.resamplers import RESAMPLERS


def sample(*counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    return (np.random.default_rng(0).normal(size=(len(labels), 3)) + labels[:, None]).astype(np.float32), labels


def rows(features, labels):
    return sorted(zip(labels.tolist(), features.tolist()))


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("under", under_sampling.RandomUnderSampler(random_state=3)),
        ("over", over_sampling.RandomOverSampler(random_state=3)),
        ("wilson", under_sampling.EditedNearestNeighbours(sampling_strategy=[0], kind_sel="mode")),
        ("one-sided", under_sampling.OneSidedSelection(sampling_strategy=[0], random_state=3)),
        ("smote", over_sampling.SMOTE(random_state=3)),
        ("borderline-smote", over_sampling.BorderlineSMOTE(random_state=3)),
    ],
)
def test_it_matches_imbalanced_learn(name, reference):
    features, labels = sample(80, 20, 15)
    assert rows(*RESAMPLERS[name](features, labels, 3)) == rows(*reference.fit_resample(features, labels))


@pytest.mark.parametrize("name", RESAMPLERS)
def test_tiny_classes_survive(name):
    features, labels = RESAMPLERS[name](*sample(30, 4, 2, 1), 0)
    assert set(labels) == {0, 1, 2, 3}
    assert np.isfinite(features).all()


def test_ftl_lends_the_leading_head_variation_to_the_tail():
    head = [[x, y] for x in (-4.0, 4.0) for y in (-0.1, 0.1)] * 2
    features, labels = RESAMPLERS["ftl"](np.array([*head, [10, 10], [10, 12]]), np.array([0] * 8 + [1, 1]), 0)
    assert labels[10:].tolist() == [1, 1, 1]
    assert np.allclose(np.abs(features[10:] - [10, 11]), [4, 0])
