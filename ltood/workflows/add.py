"""Teaching a model new classes or images, from its stored features."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from ltood import events
from ltood.data.encoded import EncodedSet, Unreadable
from ltood.data.files import StrPath
from ltood.data.labelled import Labelled, read_labelled
from ltood.data.mistakes import check_spelling
from ltood.errors import LtoodError, some
from ltood.inference.model import Model
from ltood.inference.record import Split
from ltood.storage.folder import check_separate
from ltood.storage.locks import locked
from ltood.training.dataset import Dataset
from ltood.training.fitting import complete
from ltood.training.splitting import set_aside, split_for
from ltood.training.stage1 import train_stage1
from ltood.workflows.running import ModelOrFolder, folder_of, load, running, saved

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
    folder: ModelOrFolder,
    data: Labelled,
    out: StrPath,
    *,
    overwrite: bool = False,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Model:
    """A new model that also knows the images in `data`, refitted from the stored features."""
    with running(device, progress) as chosen, locked(out):
        check_separate(Path(out), [folder_of(folder)], overwrite)
        model, unreadable = load(folder, str(chosen)), Unreadable()
        member = model.only_member("add")
        old, record, config = member.predictor, member.record, member.predictor.config
        if not old.trunk.gives_features:
            raise LtoodError(
                "this model's branches part at the input, so it stores no features; put the new images with the old "
                f"ones and run: ltood train DATA --recipe pascl --outliers DIR --out {out}"
            )
        examples = read_labelled(data)
        check_spelling((one.label for one in examples), model.classes)
        new = _not_yet_known(old.trunk.read(examples, unreadable, "Reading images"), record.split)
        known, val, earlier = record.split.trained + new, None, None
        classes = known.classes()
        if not config.frozen and record.split.held is not None:
            # The backbone trained on the old images, so only those that were held out can calibrate.
            trained, held = set_aside(new, config.holdout, record.seed)
            known = record.split.trained + trained
            val = (record.split.held + held).fit_for_calibrating(classes, known)
            config, earlier = config.changed(**NUDGE), (old.branches.main, list(map(classes.index, model.classes)))
        elif record.split.held is not None:
            events.note("Calibrating by cross-fitting, since the earlier validation images do not cover the new ones.")
        dataset, split = Dataset(old.trunk, known, record.outliers), split_for(config, known, val, record.seed)
        stage1 = train_stage1(config, dataset, split, record.recipe, record.seed, earlier=earlier)
        sizes = Counter(dict(zip(model.classes, record.class_sizes))) + Counter(one.label for one in new.examples)
        stage1 = replace(stage1, record=replace(stage1.record, class_sizes=[sizes[name] for name in classes]))
        events.note(
            f"Added {len(new)} images. New classes: {some(sorted(set(classes) - set(model.classes))) or 'none'}."
        )
        return saved(replace(complete(old.config, stage1), unreadable=unreadable), Path(out))


def _not_yet_known(new: EncodedSet, split: Split) -> EncodedSet:
    parts = [part for part in (split.trained, split.held) if part]
    present = {digest: one for part in parts for digest, one in zip(part.digests, part.examples)}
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
