"""Repeating stage 2, the index or the calibration of a saved model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ltood import events
from ltood.config import GATE_KEYS, STAGE2_KEYS, Config
from ltood.data.encoded import EncodedSet, Unreadable
from ltood.data.groups import grouped_by
from ltood.data.labelled import Labelled, read_labelled
from ltood.data.store import select
from ltood.errors import LtoodError, some
from ltood.inference.model import Model
from ltood.inference.predictor import Branches
from ltood.inference.record import Split
from ltood.methods.classifiers import CLASSIFIERS, Classifier
from ltood.network.trunk import Trunk
from ltood.storage.locks import locked
from ltood.storage.tensors import fill, tensors_of
from ltood.training.fitting import complete
from ltood.training.relating import independent_of
from ltood.training.settings import override
from ltood.training.stage1 import Stage1
from ltood.workflows.ensemble import calibrate_jointly
from ltood.workflows.running import ModelOrFolder, folder_of, load, running, saved

Settings = Mapping[str, Any] | None
CHANGEABLE = {"stage2": (*STAGE2_KEYS, "neighbours"), "index": GATE_KEYS}


def stage2(
    folder: ModelOrFolder,
    data: Labelled | None = None,
    *,
    settings: Settings = None,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Fit the classifier again, in place. `data` says where the training images are now, if they are needed."""
    with running(device, progress) as chosen, locked(folder_of(folder)):
        return _change(load(folder, str(chosen)), data, settings or {}, "stage2")


def index(
    folder: ModelOrFolder,
    data: Labelled | None = None,
    *,
    settings: Settings = None,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Build the index again and calibrate the gate on it, in place."""
    with running(device, progress) as chosen, locked(folder_of(folder)):
        return _change(load(folder, str(chosen)), data, settings or {}, "index")


def calibrate(
    folder: ModelOrFolder,
    data: Labelled | None = None,
    *,
    group_by: str | None = None,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Calibrate on `data`, labelled images that the model did not train on, or else on its own held-out ones."""
    if data is None and group_by:
        raise LtoodError("--group-by has no effect without DATA; give the images, or leave it out")
    if data is None:
        return index(folder, device=device, progress=progress)
    with running(device, progress) as chosen, locked(folder_of(folder)):
        model, unreadable = load(folder, str(chosen)), Unreadable()
        if len(model.members) > 1:
            return saved(calibrate_jointly(model, data, group_by), folder_of(model))
        member, predictor = model.members[0], model.predictors[0]
        images, trained = (
            predictor.trunk.read(grouped_by(read_labelled(data), group_by), unreadable, "Reading images"),
            member.record.split.trained,
        )
        record = replace(member.record, split=Split(trained, independent_of(member, images)), optimism=0.0)
        stage1 = Stage1(predictor.trunk, [predictor.branches.main], record)
        fitted = complete(predictor.config, stage1, [predictor.branches.auxiliary], judge=predictor)
        return saved(replace(fitted, unreadable=unreadable), folder_of(model))


def _change(model: Model, data: Labelled | None, settings: Mapping[str, Any], action: str) -> Model:
    member = model.only_member(action)
    config, trunk, record = override(member.predictor.config, settings, settings), member.predictor.trunk, member.record
    if other := [key for key in settings if key not in CHANGEABLE[action]]:
        raise LtoodError(f"{action} cannot change {other[0]}; it takes {', '.join(CHANGEABLE[action])}")
    if not trunk.gives_features:
        record = replace(record, split=_with_pixels(record.split, trunk, data))
    elif data is not None:
        raise LtoodError(
            f"{action} needs no images for this model, which stores their features; to add some, use ltood add"
        )
    branches = [member.predictor.branches, *member.fold_branches]
    kept = [_reconfigured(one, config) for one in branches if action == "index"]
    stage1 = Stage1(trunk, [one.main for one in branches], record)
    return saved(complete(config, stage1, kept, model.calibration.optimism if kept else 0.0), folder_of(model))


def _reconfigured(branches: Branches, config: Config) -> Classifier:
    """The same classifier under other settings of the gate, which it may share."""
    classifier = CLASSIFIERS[config.classifier](config, branches.main).to(branches.main.device)
    fill(classifier, tensors_of(branches.auxiliary))
    return classifier.eval()


def _with_pixels(split: Split, trunk: Trunk, data: Labelled | None) -> Split:
    """Read the images again, from `data` or from where they were, and match them by content."""
    assert split.held is not None
    examples = (split.trained.examples if data is None else read_labelled(data)) + split.held.examples
    present = [example for example in examples if Path(example.path).is_file()]
    found = trunk.read(present, {}, "Reading images") if present else EncodedSet(torch.empty(0), [], [])
    rows = {digest: row for row, digest in enumerate(found.digests)}

    def restored(images: EncodedSet) -> EncodedSet:
        if lost := [one.path for digest, one in zip(images.digests, images.examples) if digest not in rows]:
            raise LtoodError(
                f"this model needs its training images, and lacks {some(lost, 2)}; give their folder as DATA"
            )
        return replace(images, inputs=select(found.inputs, np.array([rows[digest] for digest in images.digests])))

    return Split(restored(split.trained), restored(split.held))
