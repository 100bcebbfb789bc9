"""One model's verdicts on the images under review, held for sorting and searching."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ltood import events
from ltood.inference.model import Model
from ltood.inference.scoring import Scoring
from ltood.inference.specimens import GroupOf
from ltood.inference.verdicts import Judged, Options, columns_for, to_row
from ltood.storage.results import Row

GUESSES = 5


@dataclass(frozen=True, repr=False)
class Verdicts:
    """One entry per image. Rejected images have labels too: the model's best guesses."""

    rows: list[Row]
    guesses: np.ndarray  # the likeliest classes, before any prior
    chances: np.ndarray  # and their probabilities; 0 for an unreadable image
    features: np.ndarray  # centred and of length 1; 0 for an unreadable image

    def top_labels(self, image: int) -> list[tuple[str, float]]:
        row = self.rows[image]
        ranks = [name.removeprefix("label") for name in row if name.startswith("label")]
        return [(row[f"label{rank}"], row[f"confidence{rank}"]) for rank in ranks if row[f"label{rank}"]]

    def most_like(self, images: Sequence[int], among: np.ndarray) -> np.ndarray:
        similarities = self.features @ self.features[list(images)].mean(0)
        return among[np.argsort(-similarities[among], kind="stable")]


def verdicts_on(model: Model, paths: Sequence[str], options: Options, group_of: GroupOf | None = None) -> Verdicts:
    options = replace(options, top=max(2, options.top))
    scoring, columns = Scoring(model, options, cached=True, label_all=True, group_of=group_of), columns_for(options)
    guesses = np.zeros((len(paths), min(GUESSES, len(model.classes))), np.int64)
    chances = np.zeros(guesses.shape, np.float32)
    features = np.zeros((len(paths), model.predictors[0].branches.main.width), np.float32)

    def noted(stream: Iterable[Judged]) -> Iterator[Judged]:
        for image, judged in enumerate(stream):
            if judged.probabilities is not None:
                guesses[image] = np.argsort(-judged.probabilities, kind="stable")[:GUESSES]
                chances[image], features[image] = judged.probabilities[guesses[image]], judged.features
            yield judged

    stream = noted(events.track(scoring.judge(paths), "Scoring", len(paths)))
    rows = [to_row(judged.result, columns) for judged in scoring.label(stream)]
    readable = chances[:, :1] > 0
    features -= readable * (features.sum(0) / readable.sum().clip(1))
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    return Verdicts(rows, guesses, chances, features)
