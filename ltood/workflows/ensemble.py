"""Several models as one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from ltood import events
from ltood.data.encoded import Unreadable
from ltood.data.files import StrPath
from ltood.data.groups import grouped_by
from ltood.data.labelled import Labelled, read_labelled
from ltood.errors import LtoodError, some
from ltood.gate.calibration import class_balanced_weights
from ltood.inference.model import Model
from ltood.storage.folder import check_separate
from ltood.storage.locks import locked
from ltood.training.confidence import calibrate
from ltood.training.relating import independent_of
from ltood.workflows.running import ModelOrFolder, folder_of, load, running, saved


def ensemble(
    folders: Sequence[ModelOrFolder],
    out: StrPath,
    *,
    val: Labelled | None = None,
    vote: Literal["mean", "mode"] = "mean",
    overwrite: bool = False,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Join models with the same class names. `val` holds labelled images that none of them trained on."""
    with running(device, progress) as chosen, locked(out):
        if len(folders) < 2 or vote not in ("mean", "mode"):
            raise LtoodError("an ensemble needs at least two models, and a vote of mean or mode")
        check_separate(Path(out), map(folder_of, folders), overwrite)
        models = [load(folder, str(chosen)) for folder in folders]
        first = models[0]
        for model in models:
            if len(model.members) > 1:
                raise LtoodError(f"{model.folder} is an ensemble already; give the models that it was made from")
            if different := set(model.classes) ^ set(first.classes):
                raise LtoodError(
                    f"{first.folder} and {model.folder} differ in the classes {some(sorted(different))}"
                    "; they must match"
                )
        members = [model.members[0] for model in models]
        joined = Model(first.classes, members, first.calibration, vote=vote, jointly_calibrated=False)
        if val is None:
            events.warn("Without --val the ensemble keeps the first model's gate, and offers no label sets.")
        return saved(joined if val is None else calibrate_jointly(joined, val), Path(out))


@torch.no_grad()
def calibrate_jointly(model: Model, data: Labelled, group_by: str | None = None) -> Model:
    examples, unreadable, usable = grouped_by(read_labelled(data), group_by), Unreadable(), []
    for member in model.members:
        images = member.predictor.trunk.read(examples, unreadable, "Reading validation images")
        usable.append(independent_of(member, images))
    shared = set.intersection(*({one.path for one in images.examples} for images in usable))
    if len(shared) < 2:
        raise LtoodError("some member trained on each of these images; give validation images that none has seen")
    parts = [images.where([one.path in shared for one in images.examples]) for images in usable]

    model = replace(model, unreadable=unreadable, softening=1.0, jointly_calibrated=True)
    labels, scores, logits = parts[0].labels(model.classes), [], []
    for start in range(0, len(labels), 64):
        inputs = [images.inputs[start : start + 64].to(model.device) for images in parts]
        outputs = model.main_outputs(inputs)
        scores.append(model.unfamiliarity(outputs))
        logits.append(model.probabilities(inputs, outputs).clamp_min(1e-30).log().cpu())
    weights = class_balanced_weights(labels.numpy(), model.counts)
    calibration, softening = calibrate(
        torch.cat(scores), lambda: logits, labels, weights, parts[0].units(), len(model.classes)
    )
    return replace(model, calibration=calibration, softening=softening)
