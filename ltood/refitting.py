"""Repeating stage 2, the index or the calibration of a saved model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ltood import events
from ltood.api import running, saved
from ltood.bank import Bank, Unreadable, read_bank
from ltood.config import GATE_KEYS, STAGE2_KEYS
from ltood.data.files import StrPath
from ltood.data.labelled import read_labelled
from ltood.data.store import select
from ltood.ensembles import calibrate_jointly
from ltood.errors import LtoodError, some
from ltood.member import Member
from ltood.recipes import override
from ltood.recognizer import Model
from ltood.saving.models import load_model
from ltood.training import fitting

Settings = Mapping[str, Any] | None


def stage2(
    model: StrPath,
    data: StrPath | None = None,
    *,
    settings: Settings = None,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Fit the classifier again, in place. `data` says where the training images are now, if they are needed."""
    with running(device, progress) as chosen:
        member = _reopen(model, data, settings, STAGE2_KEYS + ("neighbours",), "stage2", chosen)
        return saved(Model([member], fitting.complete(member)), Path(model))


def index(
    model: StrPath,
    data: StrPath | None = None,
    *,
    settings: Settings = None,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """Build the index again and calibrate the gate on it, in place."""
    with running(device, progress) as chosen:
        member = _reopen(model, data, settings, GATE_KEYS, "index", chosen)
        fitting.build_index(member)
        return saved(Model([member], fitting.calibrate(member)), Path(model))


def calibrate(
    model: StrPath, data: StrPath | None = None, *, device: str | None = None, progress: events.Listener | None = None
) -> Model:
    """Calibrate on `data`, labelled images that the model did not train on, or else on its own held-out ones."""
    if data is None:
        return index(model, device=device, progress=progress)
    with running(device, progress) as chosen:
        loaded = load_model(Path(model), chosen)
        if len(loaded.members) > 1:
            return saved(calibrate_jointly(loaded, data), Path(model))
        member, unreadable = loaded.members[0], Unreadable()
        bank = read_bank(member.trunk, read_labelled(data), unreadable, "Reading images")
        member.held, member.folds, member.probes = bank.fit_for_calibrating(member.classes, member.trained), None, []
        return saved(Model([member], fitting.calibrate(member), unreadable), Path(model))


def _reopen(
    model: StrPath, data: StrPath | None, settings: Settings, keys: Sequence[str], action: str, device: torch.device
) -> Member:
    member, settings = load_model(Path(model), device).only_member(action), settings or {}
    member.config = override(member.config, settings, settings)
    if other := [key for key in settings if key not in keys]:
        raise LtoodError(f"{action} cannot change {other[0]}; it takes {', '.join(keys)}")
    for head in (member.head, *member.probes):
        head.auxiliary.config = member.config
    if member.config.branch_at == "input":
        _restore_pixels(member, data)
    elif data is not None:
        raise LtoodError(
            f"{action} needs no images for this model, which stores their features; to add some, use ltood add"
        )
    return member


def _restore_pixels(member: Member, data: StrPath | None) -> None:
    """Read the member's images again, from `data` or from where they were, and match them by content."""
    assert member.held is not None
    examples = (read_labelled(data) if data else member.trained.examples) + member.held.examples
    present = [example for example in examples if Path(example.path).is_file()]
    found = read_bank(member.trunk, present, {}, "Reading images") if present else Bank(torch.empty(0), [], [])
    rows = {digest: row for row, digest in enumerate(found.digests)}

    def restored(bank: Bank) -> Bank:
        if lost := [one.path for digest, one in zip(bank.digests, bank.examples) if digest not in rows]:
            raise LtoodError(
                f"this model needs its training images, and lacks {some(lost, 2)}; give their folder as DATA"
            )
        return replace(bank, inputs=select(found.inputs, np.array([rows[digest] for digest in bank.digests])))

    member.trained, member.held = restored(member.trained), restored(member.held)
