"""Why an image got its verdict."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch

from ltood.data.blanks import BLANK
from ltood.data.images import Source
from ltood.errors import LtoodError
from ltood.gate.rates import DEFAULT_KEEP
from ltood.gate.scorer import ALLOWANCE
from ltood.inference.heat import HeatMaps
from ltood.inference.model import each
from ltood.inference.scoring import Scoring
from ltood.inference.verdicts import Options, Result
from ltood.workflows.running import ModelOrFolder, load


class Neighbour(NamedTuple):
    label: str
    similarity: float
    path: str = ""  # where a training image was at training time


@dataclass(frozen=True)
class Explanation:
    result: Result
    threshold: float
    parts: dict[str, float]  # they add up to the OOD score; 0 is typical of known images
    classes: list[Neighbour]
    images: list[Neighbour]
    keep: float
    heat: np.ndarray | None = field(compare=False)  # from 0 to 1, in the picture's proportions


@torch.no_grad()
def explain(
    model: ModelOrFolder, image: Source, *, keep: float = DEFAULT_KEEP, neighbours: int = 8, heat: bool = False
) -> Explanation:
    """Everything comes from the model's index, so the training images are not needed. `heat` adds a heat map."""
    if len(sources := list(each(image))) != 1:
        raise LtoodError("explain takes one image; use ltood score for many")
    model = load(model)
    scoring = Scoring(model, Options(keep, top=3))
    model.calibration.warn_if_short(keep)
    encoded = tuple(item for predictor in model.predictors for item in predictor.trunk.encode(sources))
    result = next(scoring.label(scoring.judge_encoded([encoded]))).result
    if result.error:
        raise LtoodError(f"cannot read {result.path or 'the image'}: {result.error}")
    outputs = model.main_outputs([torch.as_tensor(item.output).to(model.device) for item in encoded])
    parts = {
        name if len(model.members) == 1 else f"member {number}: {name}": value
        for number, (predictor, values) in enumerate(zip(model.predictors, model.score_parts(outputs)), 1)
        for name, value in zip((*predictor.scorer.names, ALLOWANCE), values[0].tolist())
    }
    if encoded[0].blank:
        parts[BLANK] = (result.ood_score or 0) - sum(parts.values())

    def nearest(search: str, count: int) -> dict[int, float]:
        cosines, rows = outputs[0].index.cosines(search, outputs[0].features, count)
        return dict(zip(rows[0].tolist(), cosines[0].tolist()))

    examples = model.members[0].record.split.trained.examples
    return Explanation(
        result,
        model.calibration.threshold(keep),
        parts,
        [Neighbour(model.classes[row], cosine) for row, cosine in nearest("means", 5).items()],
        [
            Neighbour(examples[row].label, cosine, examples[row].path)
            for row, cosine in nearest("images", neighbours).items()
        ],
        keep,
        HeatMaps(model).of(sources[0], result.label) if heat else None,
    )
