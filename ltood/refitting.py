"""Changing a saved model without training its backbone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from ltood.saving.folder import check_separate
from ltood.saving.models import load_model
from ltood.training import fitting
from ltood.training.dataset import Dataset
from ltood.training.members import split, train_member

Settings = Mapping[str, Any] | None
# After tuning a backbone, `add` only nudges the neck: features that were trained on are too clean to relearn it from.
NUDGE = {
    "tuned_blocks": 0,
    "epochs": None,
    "steps": 200,
    "lr": 1e-4,
    "optimizer": "adamw",
    "schedule": "cosine",
    "warmup": 0,
    "average": 0,
    "augment": "none",
    "rotation_weight": 0,
}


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


def add(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    *,
    overwrite: bool = False,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """A new model that also knows the images in `data`, refitted from the stored features."""
    with running(device, progress) as chosen:
        check_separate(Path(out), [model], overwrite)
        old, unreadable = load_model(Path(model), chosen).only_member("add"), Unreadable()
        if old.config.branch_at == "input":
            raise LtoodError(
                "this model's branches part at the input, so it stores no features; put the new images with the old "
                f"ones and run: ltood train DATA --recipe pascl --outliers DIR --out {out}"
            )
        new = _not_yet_known(read_bank(old.trunk, read_labelled(data), unreadable, "Reading images"), old)
        config, known, val = old.config, old.trained + new, None
        if not config.frozen and old.held is not None:
            # The backbone trained on the old images, so only those that were held out can calibrate.
            trained, held = split(new, config.holdout, old.seed)
            known = old.trained + trained
            val = (old.held + held).fit_for_calibrating(known.classes(), known)
            config = config.changed(**NUDGE)
        elif old.held is not None:
            events.note("Calibrating by cross-fitting, since the earlier validation images do not cover the new ones.")
        member = train_member(
            Dataset(old.trunk, known, old.outliers, val), config, old.seed, earlier=None if old.config.frozen else old
        )
        member.config = old.config
        sizes, added = (
            dict(zip(old.classes, old.class_sizes)),
            new.labels(member.classes).bincount(minlength=len(member.classes)),
        )
        member.class_sizes = [sizes.get(name, 0) + count for name, count in zip(member.classes, added.tolist())]
        events.note(
            f"Added {len(new)} images. New classes: {some(sorted(set(member.classes) - set(old.classes))) or 'none'}."
        )
        return saved(Model([member], fitting.complete(member), unreadable), Path(out))


def _not_yet_known(new: Bank, member: Member) -> Bank:
    present = {
        digest: one
        for bank in (member.trained, member.held)
        if bank
        for digest, one in zip(bank.digests, bank.examples)
    }
    for digest, example in zip(new.digests, new.examples):
        if digest in present and present[digest].label != example.label:
            raise LtoodError(
                f"the model knows {example.path} as '{present[digest].label}'; remove it, or retrain to relabel"
            )
    fresh = new.where([digest not in present for digest in new.digests])
    if not fresh:
        raise LtoodError("the model already has every one of these images; give new ones")
    if len(fresh) < len(new):
        events.note(f"Left out {len(new) - len(fresh)} images that the model already has.")
    return fresh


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
        return replace(
            bank, inputs=select(found.inputs, torch.tensor([rows[digest] for digest in bank.digests]).numpy())
        )

    member.trained, member.held = restored(member.trained), restored(member.held)
