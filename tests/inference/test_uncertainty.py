import numpy as np
import pytest
from scipy.stats import binomtest

from ltood.inference.uncertainty import estimate, optimism_of, wilson


def test_wilson_matches_scipy():
    assert wilson(0.7, 20) == pytest.approx(binomtest(14, 20).proportion_ci(0.9, "wilson"), abs=1e-3)


def test_the_interval_covers_nine_times_in_ten_and_copies_do_not_narrow_it():
    rng, labels, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [80, 25, 8]), np.array([0.9, 0.8, 0.6])
    covered = 0
    for _ in range(300):
        columns = labels, rng.random(113) < truth[labels], np.arange(113)
        low, high = estimate(*columns, None, 3, 0).interval
        covered += low <= truth.mean() <= high
    assert 0.86 < covered / 300 < 0.97
    assert estimate(*(np.repeat(column, 6) for column in columns), None, 3, 0).interval == pytest.approx((low, high))


def test_a_class_with_no_held_out_image_counts_like_those_of_its_size():
    labels, sizes = np.repeat(np.arange(10), 10), np.array([500] * 5 + [3] * 5 + [2] * 10)
    found = estimate(labels, labels < 5, np.arange(100), sizes, 20, 0)
    assert found.accuracy == pytest.approx(0.25) and found.class_groups.tolist() == [10] * 10 + [0] * 10


def test_choosing_among_equals_is_allowed_for_and_a_clear_winner_is_not_punished():
    rng, labels, groups = np.random.default_rng(0), np.arange(200) % 4, np.arange(200)
    naive, allowed = [], []
    for _ in range(30):
        correct = rng.random((44, 200)) < 0.7
        naive.append(correct.mean(1).max())
        allowed.append(naive[-1] - optimism_of(correct, labels, groups, correct.mean(1).argmax()))
    assert np.mean(naive) > 0.76 and np.mean(allowed) == pytest.approx(0.7, abs=0.02)
    correct[0] = True
    assert optimism_of(correct, labels, groups, 0) == 0
