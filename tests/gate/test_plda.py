import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.covariance import shrunk_covariance
from toy import cloud

from ltood.config import Config
from ltood.gate import plda
from ltood.gate.index import FeatureIndex
from ltood.gate.scorer import Scorer
from ltood.gate.scores import MainOutput
from ltood.inference.metrics import Roc


def fitted(features, labels, final_counts=None):
    return plda.Plda.of(features, labels, labels.bincount() if final_counts is None else final_counts)


def test_it_is_the_ratio_of_two_gaussian_predictions():
    counts, width = np.array([40, 9, 3, 1]), 5
    (features, labels), queries = cloud(counts.tolist(), width), cloud([1] * 4, width, seed=1)[0]
    x = features.double().numpy()
    means = np.stack([x[labels.numpy() == k].mean(0) for k in range(4)])
    offsets, weights = x - means[labels], counts**-plda.BALANCE
    within = (offsets.T * weights[labels]) @ offsets / (weights @ (counts - 1))
    within, centre = shrunk_covariance(within, plda.WITHIN_SHRINKAGE), means.mean(0)
    between = np.cov(means.T, bias=True)
    sphere = np.trace(np.linalg.solve(within, between)) / width * within
    between += plda.BETWEEN_SHRINKAGE * (sphere - between)
    expected = []
    for mean, count in zip(means, counts):
        trust = between @ np.linalg.inv(between + within / count)
        known = multivariate_normal(centre + trust @ (mean - centre), within + between - trust @ between)
        expected.append(known.logpdf(queries) - multivariate_normal(centre, within + between).logpdf(queries))
    found = fitted(features, labels)(queries, torch.arange(4).expand(4, -1)) * plda.SOFTNESS * width**0.5
    assert found.numpy() == pytest.approx(np.stack(expected, 1), rel=1e-3, abs=1e-3)


def test_a_cross_fitting_head_scores_its_own_class_as_the_final_head_does():
    final, (queries, truth) = [100] * 20 + [2] * 40, cloud([0] * 20 + [25] * 40, 24, seed=1)
    fold = cloud([75] * 20 + [1] * 40, 24, seed=2)
    models = fitted(*cloud(final, 24)), fitted(*fold, torch.tensor(final)), fitted(*fold)
    target, moved, unmoved = (model(queries, truth[:, None]).mean() for model in models)
    assert abs(moved - target) < abs(unmoved - target) / 3


@pytest.mark.parametrize("counts", [[4, 3, 2], [30, 1, 1], [1, 1, 1]])
def test_it_is_sound_with_fewer_images_than_dimensions(counts):
    features, labels = cloud(counts, 200)
    index = FeatureIndex.of(features, labels, scores=["plda"])
    known, unknown = cloud([30] * 4, 200, seed=1)[0].split(90)
    scores = [Scorer(Config(score="plda"))(MainOutput(x, x, index, x)).sum(1).numpy() for x in (known, unknown)]
    assert Roc.of(*scores).auroc() == 1


def test_unknowns_still_stand_out_where_the_neck_has_folded_them_into_a_class():
    features, labels = cloud([30, 20, 10], 16)
    index = FeatureIndex.of(features, labels, scores=["plda"])
    known, unknown = cloud([10, 10, 10, 30], 16, seed=1)[0].split(30)
    scores = [Scorer(Config(score="plda"))(MainOutput(known, known, index, x)).sum(1).numpy() for x in (known, unknown)]
    assert Roc.of(*scores).auroc() > 0.95
