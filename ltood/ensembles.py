"""Several models as one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from ltood import events
from ltood.api import running, saved
from ltood.bank import Unreadable, read_bank
from ltood.data.files import StrPath
from ltood.data.labelled import read_labelled
from ltood.errors import LtoodError, some
from ltood.gate.calibration import class_balanced_weights
from ltood.recognizer import Model
from ltood.saving.folder import check_separate
from ltood.saving.models import load_model
from ltood.training.fitting import calibration_of, fit_temperature, outcome, temperature_stride


def ensemble(
    models: Sequence[StrPath],
    out: StrPath,
    *,
    val: StrPath | None = None,
    vote: Literal["mean", "mode"] = "mean",
    overwrite: bool = False,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Join models with the same class names. `val` holds labelled images that none of them trained on."""
    with running(device, progress) as chosen:
        if len(models) < 2 or vote not in ("mean", "mode"):
            raise LtoodError("an ensemble needs at least two models, and a vote of mean or mode")
        check_separate(Path(out), models, overwrite)
        loaded = [load_model(Path(folder), chosen) for folder in models]
        for folder, model in zip(models, loaded):
            if len(model.members) > 1:
                raise LtoodError(f"{folder} is an ensemble already; give the models that it was made from")
            if different := set(model.classes) ^ set(loaded[0].classes):
                raise LtoodError(
                    f"{models[0]} and {folder} differ in the classes {some(sorted(different))}; they must match"
                )
        joined = Model(
            [model.members[0] for model in loaded], loaded[0].calibration, vote=vote, jointly_calibrated=False
        )
        if val is None:
            events.warn("Without --val the ensemble keeps the first model's gate, and offers no label sets.")
        return saved(joined if val is None else calibrate_jointly(joined, val), Path(out))


@torch.no_grad()
def calibrate_jointly(model: Model, data: StrPath) -> Model:
    members, examples, unreadable = model.members, read_labelled(data), Unreadable()
    banks = [read_bank(member.trunk, examples, unreadable, "Reading validation images") for member in members]
    usable = [bank.fit_for_calibrating(model.classes, member.trained) for member, bank in zip(members, banks)]
    shared = set.intersection(*(set(bank.examples) for bank in usable))
    if len(shared) < 2:
        raise LtoodError("some member trained on each of these images; give validation images that none has seen")
    banks = [bank.where([example in shared for example in bank.examples]) for bank in usable]

    model = replace(model, unreadable=unreadable, temperature=1.0, jointly_calibrated=True)
    labels, scores, logits = banks[0].labels(model.classes), [], []
    for start in range(0, len(labels), 64):
        inputs = [bank.inputs[start : start + 64].to(model.device) for bank in banks]
        seen = [member.head.see(given) for member, given in zip(members, inputs)]
        scores.append(model.unfamiliarity(seen))
        logits.append(model.probabilities(inputs, seen).clamp_min(1e-30).log().cpu())
    weights, joined = class_balanced_weights(labels.numpy(), model.counts), torch.cat(logits)
    sample = slice(None, None, temperature_stride(*joined.shape))
    model.temperature = fit_temperature(joined[sample], labels[sample], torch.from_numpy(weights[sample]).float())
    outcomes = [outcome((joined / model.temperature).softmax(1), labels)]
    model.calibration = calibration_of(torch.cat(scores), weights, labels, outcomes)
    return model
