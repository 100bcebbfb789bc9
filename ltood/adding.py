"""Teaching a model new classes or images, from its stored features."""

from collections import Counter
from pathlib import Path

from ltood import events
from ltood.api import running, saved
from ltood.bank import Bank, Unreadable, read_bank
from ltood.data.files import StrPath
from ltood.data.labelled import read_labelled
from ltood.errors import LtoodError, some
from ltood.member import Member
from ltood.recognizer import Model
from ltood.saving.folder import check_separate
from ltood.saving.models import load_model
from ltood.training import fitting
from ltood.training.dataset import Dataset
from ltood.training.members import split, train_member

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
        sizes = Counter(dict(zip(old.classes, old.class_sizes))) + Counter(one.label for one in new.examples)
        member.class_sizes = [sizes[name] for name in member.classes]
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
