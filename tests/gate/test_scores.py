import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import cdist
from sklearn.covariance import shrunk_covariance
from toy import cloud

from ltood.config import Config
from ltood.gate import search
from ltood.gate.index import FeatureIndex
from ltood.gate.scorer import Scorer
from ltood.gate.scores import SCORES, MainOutput
from ltood.inference.metrics import Roc


def test_scores_match_their_formulas():
    features, labels = cloud([60, 30, 10], 6)
    queries, logits = cloud([2, 2, 2], 6, seed=1)[0], cloud([6], 3)[0]
    units, asked = F.normalize(features).numpy(), F.normalize(queries).numpy()
    means = np.stack([units[labels == k].mean(0) for k in range(3)])
    precision = np.linalg.inv(shrunk_covariance(np.cov((units - means[labels]).T, bias=True), 0.4))
    root, centre, top = np.linalg.cholesky(precision), means.mean(0), logits.softmax(1).amax(1)
    expected = {
        "energy": -logits.exp().sum(1).log(),
        "msp": ((1 - top) / top).log(),
        "ncm": cdist(asked, means, "cosine").min(1) - 1,
        "knn": np.sort(cdist(asked, units, "cosine"))[:, 4] - 1,
        "mahalanobis": cdist(asked, means, "mahalanobis", VI=precision).min(1),
        "whitened": cdist((asked - centre) @ root, (means - centre) @ root, "cosine").min(1) - 1,
    }
    units, asked = (F.normalize((x - features.mean(0)) / features.std(0)).numpy() for x in (features, queries))
    means = np.stack([units[labels == k].mean(0) for k in range(3)])
    within = np.cov((units - means[labels]).T, bias=True, aweights=labels.bincount()[labels] ** -0.5)
    root, centre = np.linalg.cholesky(np.linalg.inv(shrunk_covariance(within, 0.5))), means.mean(0)
    for name, metric, shift in (("angle", "cosine", 1), ("distance", "euclidean", 0)):
        expected[name] = cdist((asked - centre) @ root, (means - centre) @ root, metric).min(1) - shift
    output = MainOutput(queries, logits, FeatureIndex.of(features, labels, scores=SCORES), queries)
    assert set(SCORES) - set(expected) == {"plda"}  # which has its own tests
    for name in expected:
        assert np.allclose(Scorer(Config(score=name))(output)[:, 0], expected[name], atol=1e-3), name


@pytest.mark.parametrize("counts", [[4, 3, 2], [1, 1, 1]])
def test_mahalanobis_is_sound_with_fewer_images_than_dimensions(counts):
    index = FeatureIndex.of(*cloud(counts, 200))
    known, unknown = cloud([30] * 4, 200, seed=1)[0].split(90)
    scores = [Scorer(Config(score="mahalanobis"))(MainOutput(x, x, index))[:, 0].numpy() for x in (known, unknown)]
    assert Roc.of(*scores).auroc() == 1


def test_the_size_correction_has_rare_classes_rejected_as_seldom_as_common_ones():
    counts = [100] * 5 + [2] * 5
    index = FeatureIndex.of(*cloud(counts, 100, noise=1))
    features, labels = cloud([100] * 10, 100, seed=1, noise=1)
    output, scorer = MainOutput(features, features, index), Scorer(Config(score="ncm"))

    weights = torch.full((1000,), 1e-3)
    plain = scorer.fit_scale(scorer.raw_scores(output), weights)
    scorer.fit_slopes(scorer.own_affinities(output, labels), index.counts[labels], weights)
    fair = scorer.fit_scale(scorer.raw_scores(output), weights)
    assert torch.equal(fair, scorer(output).sum(1))
    rare_shares = [(labels[scores.topk(50).indices] >= 5).float().mean() for scores in (plain, fair)]
    assert rare_shares[0] > 0.95 and 0.3 < rare_shares[1] < 0.7
    assert fair[500:].median() > fair[:500].median()  # below the ceiling, the plain order stays


def test_a_large_index_turns_approximate_and_survives_saving(monkeypatch):
    monkeypatch.setattr(search, "APPROXIMATE_FROM", 3000)
    points, queries = (F.normalize(cloud([count] * 30, 16, seed)[0]) for seed, count in enumerate((120, 5)))
    assert search.FaissSearch.of(points[:2999]).exact
    approximate = search.FaissSearch.from_bytes(search.FaissSearch.of(points).to_bytes())
    assert not approximate.exact
    assert (approximate(queries, 1)[1] == search.TorchSearch(points)(queries, 1)[1]).float().mean() > 0.9
    distances, rows = approximate(queries, 2000)  # more than the searched lists hold
    assert rows.min() >= 0 and distances.max() <= 4
