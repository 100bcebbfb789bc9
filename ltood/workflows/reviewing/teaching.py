"""A new model from an old one and the decisions so far."""

import os
from dataclasses import replace
from itertools import compress, count

from ltood import events
from ltood.data.selection import selecting
from ltood.errors import LtoodError
from ltood.inference.model import Model
from ltood.inference.restriction import allowed_classes
from ltood.inference.taxonomy import read_taxonomy
from ltood.inference.verdicts import Options
from ltood.workflows.edit import edit
from ltood.workflows.reviewing.decisions import Decisions
from ltood.workflows.running import folder_of


def obstacle(model: Model) -> str | None:
    """Why the model cannot be taught, if it cannot."""
    if len(model.members) > 1:
        return "An ensemble cannot be taught. Give the labels to each of its members with ltood edit."
    if not model.predictors[0].trunk.gives_features:
        return "This model stores no features, so it cannot be taught. Train a new one with the labels."
    return None


def options_for(taught: Model, first: Model, options: Options) -> Options:
    """A class that was taught can occur, and need not be in the taxonomy."""
    if options.only is not None:
        excluded = set(compress(first.classes, ~allowed_classes(options.only, first.classes)))
        options = replace(options, only=[name for name in taught.classes if name not in excluded])
    try:
        if options.taxonomy is not None:
            read_taxonomy(options.taxonomy, taught.classes)
    except LtoodError as error:
        events.warn(f"Going on without --taxonomy: {error}.")
        return replace(options, taxonomy=None)
    return options


def discarded_training_images(model: Model, decisions: Decisions) -> list[str]:
    """But for one whose exact copy stays, as a model would forget both."""
    split = model.members[0].record.split
    images = [pair for part in (split.trained, split.held) if part for pair in zip(part.examples, part.digests)]
    kept = {digest for one, digest in images if os.path.realpath(one.path) not in decisions.discarded}
    return [one.path for one, digest in images if digest not in kept]


def teach(model: Model, decisions: Decisions) -> Model:
    """The new model goes beside the label table, under the first free name of MODEL-2, MODEL-3 and so on."""
    names = (f"{folder_of(model).resolve().name}-{number}" for number in count(2))
    out = next(folder for folder in map(decisions.file.with_name, names) if not os.path.lexists(folder))
    labels, unwanted = decisions.file if decisions.labels else None, discarded_training_images(model, decisions)
    if not (labels or unwanted):
        raise LtoodError("there is nothing to teach yet; give some images a label first")
    with selecting():  # --columns is about --data, not about this table
        return edit(model, out, labels=labels, remove=unwanted, device=str(model.device))
