"""`--max-error`: the confidence below which a person must look, for the other labels to keep to a stated rate.

With classes counted equally, one held-out image of a rare class can weigh as much as all the errors allowed, and a
plain count of errors jumps with it. So the chance of an error is fitted as a smooth function of the confidence, to
which every held-out image contributes, and the bound comes from the uncertainty of that fit.
"""

import math
from typing import NamedTuple

import numpy as np

from ltood.gate.calibration import independent_images
from ltood.inference.held_out import Rehearsal

SURENESS = 0.9  # of the one-sided bound
Z = 1.2816  # the same, in standard deviations
PULL = 0.25  # of the fit towards the confidence as stated; it matters only where there are hardly any errors
MORE_DATA = 1.1 ** np.arange(1, 50)  # multiples of the held-out images, up to a hundred


class Cut(NamedTuple):
    confidence: float  # a label with no more than this is marked; infinite if the rate cannot be supported
    marked: float  # the share of the accepted held-out images that it concerns
    groups: int  # held out, of the classes that the rate is measured on
    groups_needed: int | None = None  # for an unsupported rate, if more of the same would do


def upper_bound(rate: np.ndarray, images: float) -> np.ndarray:
    """Clopper and Pearson's, for a `rate` seen among that many independent images."""
    from scipy.special import betaincinv  # slow to import

    return betaincinv(rate * images + 1, ((1 - rate) * images).clip(1e-9), SURENESS)


def running_worth(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """`independent_images` of the first image, of the first two, and so on."""
    order = np.argsort(groups, kind="stable")
    before = np.cumsum(weights[order]) - weights[order]
    in_group = np.empty(len(weights))
    in_group[order] = before - before[np.searchsorted(groups[order], groups[order])]
    return np.cumsum(weights) ** 2 / np.cumsum(weights * (2 * in_group + weights))


def fitted_rates(
    confidences: np.ndarray, wrong: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of an error among the first image, the first two, and so on; and their standard errors."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    terms = np.stack([np.ones(len(wrong)), -logit(confidences.astype(float).clip(1e-4, 1 - 1e-4))], 1)
    weights, stated = weights / weights.sum() * independent_images(weights, groups), np.array([0.0, 1.0])

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        odds, away = terms @ line, line - stated
        slope = (weights * (expit(odds) - wrong)) @ terms + PULL * away
        return weights @ (np.logaddexp(0, odds) - wrong * odds) + PULL * away @ away / 2, slope

    chances = expit(terms @ minimize(loss, stated, jac=True).x).clip(1e-9, 1 - 1e-9)
    slopes = terms * (weights * chances * (1 - chances))[:, None]
    by_theory = np.linalg.inv(slopes.T @ terms + PULL * np.eye(2))
    pulls = np.stack([np.bincount(groups, weights * (wrong - chances) * term) for term in terms.T])
    by_groups = by_theory @ pulls @ pulls.T @ by_theory
    rates = np.cumsum(weights * chances) / np.cumsum(weights)
    gradients = np.cumsum(slopes, 0) / (np.cumsum(weights) * rates * (1 - rates))[:, None]
    variances = np.maximum(*(((gradients @ spread) * gradients).sum(1) for spread in (by_theory, by_groups)))
    return logit(rates), np.sqrt(variances)


def find_cut(held: Rehearsal, rate: float, passed: int | None = None) -> Cut:
    """The lowest cut whose bound is within `rate`.

    The rate is that of wrong labels among the unmarked. Given a `passed` class, only images labelled so are marked,
    and the rate is the share of the other classes' images that get that label unmarked.
    """
    occurs = held.weights > 0
    concerned = occurs & held.accepted & (passed is None or held.predicted == passed)
    rows = np.flatnonzero(concerned)[np.argsort(-held.confidences[concerned], kind="stable")]
    weights, measured = held.weights[rows], occurs & (passed is None or held.labels != passed)
    groups = len(np.unique(held.groups[measured]))
    if not len(rows) or not groups:
        return Cut(math.inf, 1.0, groups)

    # Entry i is for leaving the i + 1 surest images unmarked.
    confidences, wrong = held.confidences[rows], held.predicted[rows] != held.labels[rows]
    cuts, others = np.concatenate([confidences[1:], [-math.inf]]), held.weights[measured]
    rates = np.cumsum(weights * wrong) / (np.cumsum(weights) if passed is None else others.sum())
    possible = np.flatnonzero((rates < rate) & (cuts < confidences))
    if passed is None:
        odds, errors = fitted_rates(confidences, wrong, weights, held.groups[rows])
        worth = running_worth(weights, held.groups[rows])

    def supported(multiple: float) -> np.ndarray:
        """With this many times the held-out images."""
        if passed is not None:
            images = multiple * independent_images(others, held.groups[measured])
            return possible[upper_bound(rates[possible], images) <= rate]
        within = odds + Z * errors / math.sqrt(multiple) <= math.log(rate / (1 - rate))
        within |= rates == 0  # there is nothing to fit, and the count alone is exact
        enough = multiple * worth >= math.log(1 - SURENESS) / math.log(1 - rate)  # to show the rate with no error
        return possible[(within & enough)[possible]]

    if len(good := supported(1)):
        return Cut(float(cuts[good[-1]]), float(weights[good[-1] + 1 :].sum() / weights.sum()), groups)
    return Cut(math.inf, 1.0, groups, next((math.ceil(groups * m) for m in MORE_DATA if len(supported(m))), None))


def shortfall(cut: Cut, rate: float, passed: str | None) -> str:
    """Why everything is marked, and what would change that."""
    remedy = (
        f"About {cut.groups_needed:,} like them would. Label more, of the rarest classes first, or allow a higher rate."
        if cut.groups_needed
        else "Nor would a hundred times as many like them. Allow a higher rate, or improve the model."
    )
    return (
        f"Every {'known image' if passed is None else f'image labelled {passed}'} is marked for review: "
        f"{cut.groups:,} independent held-out images cannot support --max-error {rate:g}. {remedy}"
    )
