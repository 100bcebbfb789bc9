import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from ltood.inference import metrics
from ltood.inference.evaluation import detection

SCORES = st.lists(st.integers(-5, 5), min_size=1).map(np.array)


@given(SCORES, SCORES)
def test_detection_matches_scikit_learn_with_ties(known, unknown):
    truth, scores = [0] * len(known) + [1] * len(unknown), np.concatenate([known, unknown])
    roc, (fpr, tpr, _) = metrics.Roc.of(known, unknown), reference.roc_curve(truth, scores, drop_intermediate=False)
    assert roc.auroc() == pytest.approx(reference.roc_auc_score(truth, scores))
    assert roc.aupr() == pytest.approx(reference.average_precision_score(truth, scores))
    assert np.allclose(roc.fpr, fpr) and np.allclose(roc.tpr, tpr)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1))
def test_balanced_accuracy_matches_scikit_learn(pairs):
    labels, predicted = np.array(pairs).T
    found = metrics.mean_or_none(metrics.class_accuracies(labels, predicted, 6))
    assert found == pytest.approx(reference.balanced_accuracy_score(labels, predicted))


def test_both_fpr95_conventions_and_accuracy_with_coverage():
    known = np.arange(100.0)
    found = detection(known, known >= 20, np.arange(100) * 2 + 69.5, caught=0)
    assert found.fpr95_known_rejected == pytest.approx(0.20)
    assert found.fpr95_unknown_accepted == pytest.approx(0.13)
    assert (found.at_tpr["0.95"].accuracy, found.at_tpr["0.95"].coverage) == pytest.approx((0.75, 0.8))
    assert (found.at_fpr["0.1"].accuracy, found.at_fpr["0.1"].coverage) == pytest.approx((7 / 9, 0.9))


def test_size_groups_and_calibration_error():
    groups = metrics.size_groups(np.array([101, 100, 20, 19]))
    assert [np.flatnonzero(mask).tolist() for mask in groups.values()] == [[0], [1, 2], [3]]
    bins = metrics.reliability(np.array([1, 1, 0.55, 0.55]), np.array([True, False, True, False]))
    assert metrics.calibration_error(bins) == pytest.approx(0.275)
