"""`resample`: new features and labels for stage 1, through imbalanced-learn where it has the method."""

from collections.abc import Callable
from typing import Any

import numpy as np

Resampled = tuple[np.ndarray, np.ndarray]
NEIGHBOURS = 5


def unchanged(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    return features, labels


def under(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """Cut every class to the size of the smallest, at random."""
    from imblearn.under_sampling import RandomUnderSampler

    return RandomUnderSampler(random_state=seed).fit_resample(features, labels)


def over(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """Repeat images at random until every class is as large as the largest."""
    from imblearn.over_sampling import RandomOverSampler

    return RandomOverSampler(random_state=seed).fit_resample(features, labels)


def wilson(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """Drop common-class images that their 3 nearest neighbours outvote. Wilson, IEEE Trans. SMC, 1972."""
    from imblearn.under_sampling import EditedNearestNeighbours

    cleaner = EditedNearestNeighbours(kind_sel="mode", n_neighbors=min(3, len(labels) - 1))
    return _clean_common(cleaner, features, labels)


def one_sided(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """Keep the common-class images that 1-NN needs, less Tomek links. Kubat and Matwin, ICML 1997."""
    from imblearn.under_sampling import OneSidedSelection

    return _clean_common(OneSidedSelection(random_state=seed), features, labels)


def smote(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """Add x + u (x' - x), x' among x's 5 nearest of its class, u uniform. Chawla et al., JAIR 2002."""
    from imblearn.over_sampling import SMOTE

    return _interpolate(SMOTE(random_state=seed), features, labels, seed)


def borderline_smote(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """SMOTE from the images near another class only. Han, Wang and Mao, ICIC 2005."""
    from imblearn.over_sampling import BorderlineSMOTE

    sampler = BorderlineSMOTE(random_state=seed, m_neighbors=min(10, len(labels) - 1))
    return _interpolate(sampler, features, labels, seed)


def feature_transfer(features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """Fill the other classes to the mean size with c_k + QQᵀ(f - c_common); Q spans 95% of common classes' variance.

    Yin et al., "Feature Transfer Learning for Face Recognition with Under-Represented Data", CVPR 2019.
    """
    counts = np.bincount(labels)
    means = np.zeros((len(counts), features.shape[1]), features.dtype)
    np.add.at(means, labels, features / counts[labels, None].astype(features.dtype))
    offsets = (features - means[labels])[counts[labels] >= counts.mean()]
    variances, directions = np.linalg.eigh(offsets.T @ offsets)
    leading = directions[:, np.cumsum(variances) > 0.05 * variances.sum()]
    new_labels = np.repeat(np.arange(len(counts)), (int(counts.mean()) - counts).clip(0))
    borrowed = offsets[np.random.default_rng(seed).integers(len(offsets), size=len(new_labels))]
    return np.vstack([features, means[new_labels] + borrowed @ leading @ leading.T]), np.hstack([labels, new_labels])


def _clean_common(cleaner: Any, features: np.ndarray, labels: np.ndarray) -> Resampled:
    """Clean the classes above the mean size. One that would vanish stays whole."""
    counts = np.bincount(labels)
    common = np.flatnonzero(counts > counts.mean()).tolist()
    if not common:
        return features, labels
    cleaner.set_params(sampling_strategy=common).fit_resample(features, labels)
    kept = ~np.isin(labels, labels[cleaner.sample_indices_])
    kept[cleaner.sample_indices_] = True
    return features[kept], labels[kept]


def _interpolate(sampler: Any, features: np.ndarray, labels: np.ndarray, seed: int) -> Resampled:
    """A class of n images has n - 1 neighbours at most. What cannot be interpolated is repeated."""
    counts = np.bincount(labels)
    parts = [(features, labels)]
    for neighbours in range(1, NEIGHBOURS + 1):
        classes = np.flatnonzero((np.minimum(counts - 1, NEIGHBOURS) == neighbours) & (counts < counts.max()))
        if len(classes):
            sampler.set_params(k_neighbors=neighbours, sampling_strategy=dict.fromkeys(classes, counts.max()))
            more_features, more_labels = sampler.fit_resample(features, labels)
            parts.append((more_features[len(labels) :], more_labels[len(labels) :]))
    return over(np.vstack([part[0] for part in parts]), np.hstack([part[1] for part in parts]), seed)


RESAMPLERS: dict[str, Callable[[np.ndarray, np.ndarray, int], Resampled]] = {
    "none": unchanged,
    "under": under,
    "over": over,
    "wilson": wilson,
    "one-sided": one_sided,
    "smote": smote,
    "borderline-smote": borderline_smote,
    "ftl": feature_transfer,
}
