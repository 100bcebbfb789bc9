"""`sampler`: the chance of each class in a batch, given the counts and how far training has come (0 to 1).

From Kang et al., "Decoupling Representation and Classifier for Long-Tailed Recognition", ICLR 2020.
"""

from collections.abc import Callable

from torch import Tensor


def instance(counts: Tensor, progress: float) -> Tensor:
    """P(k) ∝ n_k: a plain shuffle."""
    return counts / counts.sum()


def class_balanced(counts: Tensor, progress: float) -> Tensor:
    """P(k) = 1/K."""
    return instance(counts**0, progress)


def square_root(counts: Tensor, progress: float) -> Tensor:
    """P(k) ∝ √n_k."""
    return instance(counts.sqrt(), progress)


def fourth_root(counts: Tensor, progress: float) -> Tensor:
    """P(k) ∝ n_k^¼. A short run then spends few steps on the large classes."""
    return instance(counts**0.25, progress)


def progressive(counts: Tensor, progress: float) -> Tensor:
    """P(k) = (1 - λ) n_k/N + λ/K, with λ the progress."""
    return instance(counts, progress).lerp(class_balanced(counts, progress), progress)


SAMPLERS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "instance": instance,
    "class": class_balanced,
    "sqrt": square_root,
    "fourth-root": fourth_root,
    "progressive": progressive,
}
