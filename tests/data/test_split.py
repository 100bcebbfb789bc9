import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from ltood.data.split import assign_folds, hold_out, related_units

IMAGES = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 60), st.sampled_from(["", "", "", "p", "q"])), min_size=1)


@given(IMAGES, st.integers(0, 9))
def test_relatives_stay_together_and_every_class_stays_in_training(images, seed):
    labels, digests, groups = map(np.array, zip(*images))
    labels = np.unique(labels, return_inverse=True)[1]
    units = related_units(digests, groups)
    folds = assign_folds(labels, units, 4, seed)
    related = (digests[:, None] == digests) | ((groups[:, None] == groups) & (groups != ""))
    for held in (hold_out(labels, units, 0.2, seed), *(folds == fold for fold in range(4))):
        assert (held[:, None] == held)[related].all()
        assert set(labels[~held]) == set(labels)


def test_folds_are_even_within_each_class():
    labels = np.repeat([0, 1, 2, 3], [40, 8, 2, 1])
    folds = assign_folds(labels, np.arange(51), 4, 0)
    assert np.bincount(folds[:40]).tolist() == [10] * 4
    assert np.bincount(folds[40:48]).tolist() == [2] * 4
    assert folds[48] != folds[49]
    assert folds[50] == -1


def test_rare_classes_take_turns_to_be_held_out():
    labels = np.repeat(np.arange(11), [100] + [3] * 10)
    held = hold_out(labels, np.arange(130), 0.1, 0)
    assert held[:100].sum() == 10
    assert np.bincount(labels[held])[1:].max() == 1
    assert held[100:].sum() == 3
