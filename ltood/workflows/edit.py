"""Changing what a model knows, from its stored features: adding, relabelling, renaming and removing."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ltood import events
from ltood.data.encoded import Unreadable
from ltood.data.files import StrPath
from ltood.data.groups import grouped_by
from ltood.data.labelled import Example, Labelled, read_labelled
from ltood.data.mistakes import check_spelling
from ltood.data.tables import clean_name
from ltood.errors import LtoodError, nearest, some
from ltood.inference.model import Model
from ltood.inference.recognizer import Member
from ltood.storage.folder import check_separate
from ltood.storage.locks import locked
from ltood.training.dataset import Dataset, check_classes
from ltood.training.fitting import complete
from ltood.training.relating import related
from ltood.training.splitting import set_aside, split_for
from ltood.training.stage1 import train_stage1
from ltood.workflows.changes import changes as changes
from ltood.workflows.running import ModelOrFolder, folder_of, load, running, saved

# After a backbone trained in stage 1, the neck is only nudged: its features are too clean to relearn it from.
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


def add(
    folder: ModelOrFolder,
    data: Labelled,
    out: StrPath,
    *,
    group_by: str | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """A new model that also knows the images in `data`."""
    with running(device, progress) as chosen, locked(out):
        draft = _Draft(folder, out, overwrite, str(chosen), "add")
        draft.take(grouped_by(read_labelled(data), group_by), relabel=False)
        return saved(draft.fit(), Path(out))


def edit(
    folder: ModelOrFolder,
    out: StrPath,
    *,
    rename: Mapping[str, str] | None = None,
    remove: StrPath | Iterable[StrPath] = (),
    labels: Labelled | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """A corrected model. First classes and images are removed, then classes renamed, and then `labels` applied.

    Renaming onto a name that exists merges the classes. `labels` relabels images that the model has, and adds others.
    """
    unwanted = [os.fspath(one) for one in ([remove] if isinstance(remove, str | os.PathLike) else remove)]
    if not (rename or unwanted or labels is not None):
        raise LtoodError("there is nothing to change; give --rename, --remove or --labels")
    with running(device, progress) as chosen, locked(out):
        draft = _Draft(folder, out, overwrite, str(chosen), "edit")
        draft.remove(unwanted)
        draft.rename({clean_name(old): clean_name(new) for old, new in (rename or {}).items()})
        if labels is not None:
            draft.take(read_labelled(labels), relabel=True)
        return saved(draft.fit(), Path(out))


class _Draft:
    """A model's stored images, while they are being changed."""

    def __init__(self, folder: ModelOrFolder, out: StrPath, overwrite: bool, device: str, action: str) -> None:
        check_separate(Path(out), [folder_of(folder)], overwrite)
        self.model, self.unreadable = load(folder, device), Unreadable()
        self.member: Member = self.model.only_member(action)
        self.trunk, split = self.member.predictor.trunk, self.member.record.split
        if not self.trunk.gives_features:
            raise LtoodError(
                "this model's branches part at the input, so it stores no features; change its training folder "
                f"and run: ltood train DATA --recipe pascl --outliers DIR --out {out}"
            )
        self.images = split.trained + split.held if split.held else split.trained
        self.old, self.held = set(self.images.digests), set(split.held.digests if split.held else ())
        self.names = {name: name for name in self.model.classes}  # old: new

    def remove(self, unwanted: list[str]) -> None:
        labels, paths = (np.array(column, object) for column in list(zip(*self.images.examples))[:2])
        gone = np.zeros(len(labels), bool)
        for name in unwanted:
            found = labels == clean_name(name) if clean_name(name) in self.names else paths == os.path.abspath(name)
            digests = set(self.images.where(found).digests)
            if not found.any() and os.path.isfile(name):  # it has moved since
                digests = {item.digest.hex() for item in self.trunk.encode([name])}
            if not (found := found if clean_name(name) in self.names else self.images.among(digests)).any():
                guess = nearest(name, self.names)
                raise LtoodError(f"the model has no class or image '{name}'; did you mean '{guess}'?")
            gone |= found
        self.images = self.images.where(~gone)

    def rename(self, names: dict[str, str]) -> None:
        for old, new in names.items():
            if old not in self.names:
                raise LtoodError(f"the model has no class '{old}'; did you mean '{nearest(old, self.names)}'?")
            if not new:
                raise LtoodError(f"the new name for '{old}' is empty; to drop the class, use --remove")
        self.names |= names
        self._label([self.names[one.label] for one in self.images.examples])
        check_spelling(names.values(), set(self.images.classes()) - set(names.values()))

    def take(self, examples: list[Example], relabel: bool) -> None:
        check_spelling((one.label for one in examples), self.images.classes())
        given = self.trunk.read(examples, self.unreadable, "Reading images")
        wanted = dict(zip(given.digests, given.examples))
        labels = [wanted.get(digest, one).label for digest, one in zip(self.images.digests, self.images.examples)]
        for digest, one, label in zip(self.images.digests, self.images.examples, labels):
            if one.label != label and not relabel:
                raise LtoodError(
                    f"the model knows {wanted[digest].path} as '{one.label}'; to relabel it, use ltood edit --labels"
                )
        self._label(labels)
        new = given.where(~given.among(set(self.images.digests)))
        # With a frozen backbone, images that only calibrated are about to be learnt.
        added = len(new) + given.among(self.held if self.member.predictor.config.frozen else set()).sum()
        if not (added or relabel):
            raise LtoodError("the model already has every one of these images; give new ones")
        if added < len(given) and not relabel:
            events.note(f"Left out {len(given) - added} images that the model already has.")
        classes = sorted(set(new.classes()) - set(self.images.classes()))
        events.note(f"Added {added} images. New classes: {some(classes) or 'none'}.")
        self.images += new

    def _label(self, labels: list[str]) -> None:
        examples = [one._replace(label=label) for one, label in zip(self.images.examples, labels)]
        self.images = replace(self.images, examples=examples)

    def fit(self) -> Model:
        check_classes(self.images.examples)
        old, record, images = self.member.predictor, self.member.record, self.images
        config, classes, new = old.config, images.classes(), ~images.among(self.old)
        tuned_on = record.tuned_on if config.frozen else frozenset(record.split.trained.digests)
        if new.any():
            # A model from before ltood looked for related images has no groups yet.
            afresh = not tuned_on and not any(one.group for one in images.where(~new).examples)
            pretrained = config.weights != "random"
            images = related(images, images.inputs[:], pretrained, new | afresh, images.among(tuned_on))
        known, val, earlier = images, None, None
        if not config.frozen:  # the backbone trained on the old images, so only the others can calibrate
            aside = set_aside(images.where(new), config.holdout, record.seed)[1].digests if new.any() else []
            held, labels = images.among({*self.held, *aside}), images.labels(classes).numpy()
            held &= np.isin(labels, labels[~held])
            known, val = images.where(~held), images.where(held).fit_for_calibrating(classes, images.where(~held))
            rows = {number: classes.index(name) for number, name in enumerate(self.names.values()) if name in classes}
            config, earlier = config.changed(**NUDGE), (old.branches.main, rows)
        elif self.held:
            events.note("The validation images join the others, and calibration is by cross-fitting from now on.")
        dataset = Dataset(self.trunk, images, record.outliers, tuned_on=record.tuned_on, optimism=record.optimism)
        split = split_for(config, known, val, record.seed, record.tuned_on)
        stage1 = train_stage1(config, dataset, split, record.recipe, record.seed, earlier=earlier)
        return replace(complete(old.config, stage1), unreadable=self.unreadable)
