"""Measuring what the scoring options add: marks for review, names in a taxonomy, verdicts on groups."""

from collections.abc import Sequence

import numpy as np

from ltood.inference.error_rate import find_cut
from ltood.inference.figures import GroupVerdicts, Naming, Rank, Review, ReviewCost
from ltood.inference.held_out import rehearse
from ltood.inference.recognizer import Recognizer
from ltood.inference.taxonomy import Taxonomy
from ltood.inference.verdicts import Result

COSTED_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


def review_costs(model: Recognizer, keep: float) -> list[ReviewCost]:
    """For an even class mix, and for that of the training images where the model can tell."""
    if not model.jointly_calibrated:
        return []
    gate, mixes = model.calibration, dict[str, np.ndarray | None](uniform=None)
    if gate.top_classes is not None and not model.keeps_training_prior:
        mixes["train"] = model.counts / model.counts.sum()
    costs = []
    for prior, mix in mixes.items():
        held = rehearse(gate, keep, mix, None)
        costs += [ReviewCost(max_error=rate, prior=prior, marked=find_cut(held, rate).marked) for rate in COSTED_RATES]
    return costs


def review_figures(
    results: Sequence[Result], truths: Sequence[str], weights: np.ndarray, rate: float, passed: str | None
) -> Review:
    """`weights` bring the images to the class mix in force."""
    truth, label = np.array(truths, object), np.array([one.label for one in results], object)
    marked, unmarked = (np.array([one.review is side for one in results]) for side in (True, False))

    def share(hits: np.ndarray, among: np.ndarray) -> float | None:
        return float(np.average(hits[among], weights=weights[among])) if weights[among].any() else None

    figures = Review(max_error=rate, pass_class=passed, marked=share(marked, marked | unmarked))
    if passed is None:
        figures.error = share(label != truth, unmarked)
    else:
        through = unmarked & (label == passed)
        figures.error, figures.passed = share(through, truth != passed), share(through, truth == passed)
    return figures


def _mean(values: Sequence[bool]) -> float | None:
    return float(np.mean(values)) if values else None


def _named_rightly(taxonomy: Taxonomy, results: Sequence[Result], truths: Sequence[str], rank: str = "") -> list[bool]:
    return [
        one.name == taxonomy.name_at(truth, one.rank)
        for one, truth in zip(results, truths)
        if one.rank and rank in ("", one.rank) and truth in taxonomy.lineages
    ]


def naming(taxonomy: Taxonomy, results: Sequence[Result], truths: Sequence[str]) -> Naming:
    return Naming(
        named=_mean([one.name is not None for one in results]), right=_mean(_named_rightly(taxonomy, results, truths))
    )


def rank_figures(taxonomy: Taxonomy, results: Sequence[Result], truths: Sequence[str]) -> list[Rank]:
    figures = []
    for rank in taxonomy.ranks:
        pairs = [
            [taxonomy.name_at(str(name), rank) for name in (truth, one.label)] for one, truth in zip(results, truths)
        ]
        figures.append(
            Rank(
                rank=rank,
                accuracy=_mean([true == given for true, given in pairs if true]),
                named=_mean([one.rank == rank for one in results]),
                right=_mean(_named_rightly(taxonomy, results, truths, rank)),
            )
        )
    return figures


def group_verdicts(results: Sequence[Result], truths: Sequence[str]) -> GroupVerdicts:
    groups = {(one.group or one.path, truth): one for one, truth in zip(results, truths)}
    return GroupVerdicts(
        groups=len(groups),
        accuracy=_mean([one.label == truth for (_, truth), one in groups.items()]),
        rejected=_mean([one.status == "unknown" for one in groups.values()]),
    )
