"""A rehearsal of the gate, in which known classes take turns to play the unknown ones."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ltood.gate.index import FeatureIndex
from ltood.gate.rates import DEFAULT_KEEP
from ltood.gate.scorer import Scorer
from ltood.gate.scores import BLENDS, MainOutput
from ltood.gate.tail import quantiles
from ltood.network.branch import Branch

ROUNDS = 4
MOST_IMAGES = 2000  # judged in a round


class Features(NamedTuple):
    before_neck: Tensor
    labels: Tensor


class Round(NamedTuple):
    raw: Tensor  # as `Scorer.raw_scores`
    unknown: np.ndarray
    weights: np.ndarray


def rehearse(scorer: Scorer, fits: list[tuple[Branch, Features, Features]]) -> list[Round]:
    """Each fit comes with its training and its held-out images. Fewer than three classes give no round."""
    return list(_rounds(scorer, fits)) if len(fits[0][0].log_prior) > 2 else []


def _rounds(scorer: Scorer, fits: list[tuple[Branch, Features, Features]]) -> Iterator[Round]:
    by_size = fits[0][1].labels.bincount().argsort(stable=True)
    for number in range(min(ROUNDS, len(by_size))):
        kept = torch.ones_like(by_size, dtype=torch.bool)
        kept[by_size[number::ROUNDS]] = False
        raw, labels = [], []
        # Few held-out images are all judged in every round. Of many, one fold is enough.
        for main, trained, held in fits if len(fits[0][2].labels) < 300 else [fits[number % len(fits)]]:
            plain = getattr(main.neck, "norm", main.neck)  # the rest of the neck has learnt the classes left out
            own = trained.before_neck[kept[trained.labels]]
            numbers = (kept.cumsum(0) - 1)[trained.labels[kept[trained.labels]]]
            index = FeatureIndex.of(plain(own), numbers, "knn" in scorer.names, scorer.names, own)
            asked, truth = (column[:: len(held.labels) // MOST_IMAGES + 1] for column in held)
            logits = main.classifier(main.neck(asked))[:, kept]
            raw.append(scorer.raw_scores(MainOutput(plain(asked), logits, index, asked)))
            labels.append(truth)
        truth = torch.cat(labels)
        unknown = ~kept[truth].numpy()
        if unknown.any() and not unknown.all():
            yield Round(torch.cat(raw, 1), unknown, truth.bincount()[truth].rsqrt().numpy())


def choose_blend(scorer: Scorer, rounds: list[Round], tuned: bool) -> None:
    """Set the shares that best tell the classes left out from the others.

    A `tuned` backbone has learnt those classes too, so the rehearsal is too easy to justify one score alone.
    """

    def auroc(one: Round, shares: tuple[float, ...]) -> float:
        scores = scorer.standardised(one.raw[1]).cpu().numpy() @ shares
        above = scores[one.unknown, None] > scores[~one.unknown]
        known, unknown = (one.weights[side] / one.weights[side].sum() for side in (~one.unknown, one.unknown))
        return float(unknown @ above @ known)

    blends = [shares for shares in BLENDS if max(shares) < 1 or not tuned]
    scorer.shares.copy_(torch.tensor(max(blends, key=lambda shares: sum(auroc(one, shares) for one in rounds))))


def share_caught(scorer: Scorer, rounds: list[Round]) -> float | None:
    caught = []
    for raw, unknown, weights in rounds:
        scores = (scorer.standardised(raw[1]) @ scorer.shares).cpu().numpy()
        threshold = quantiles(scores[~unknown], weights[~unknown], DEFAULT_KEEP)
        caught.append(np.average(scores[unknown] > threshold, weights=weights[unknown]))
    return float(np.mean(caught)) if caught else None
