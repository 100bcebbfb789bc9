"""Looking at a data set before training."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from ltood import events
from ltood.data.images import read_image
from ltood.data.labelled import Example, Labelled, read_labelled
from ltood.data.mistakes import check_spelling
from ltood.errors import LtoodError, UnreadableImage
from ltood.system.streams import threaded_map

if TYPE_CHECKING:
    from ltood.workflows.suspects import Suspects

SKETCH_SIDE = 32


@dataclass(frozen=True)
class Inspection:
    class_sizes: dict[str, int]  # readable images, the largest class first
    unreadable: dict[str, str]
    samples: dict[str, str] = field(default_factory=dict)  # one image of each class
    suspects: "Suspects | None" = None


def inspect(
    data: Labelled,
    *,
    deep: bool = False,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Inspection:
    """Decode every file and count the classes. With `deep`, a frozen backbone also looks for faults in the labels."""
    if (settings or device) and not deep:
        raise LtoodError("--set and --device have no effect without --deep; add it, or leave them out")
    with events.listening(progress):
        examples, unreadable, sketches = read_labelled(data), {}, {}
        check_spelling(example.label for example in examples)
        tasks = threaded_map(lambda task: list(map(_sketch, task)), batched(examples, 16), os.cpu_count() or 1)
        for sketch, example in zip(
            events.track((one for task in tasks for one in task), "Reading", len(examples)), examples
        ):
            if isinstance(sketch, str):
                unreadable[example.path] = sketch
            else:
                sketches[example] = sketch
        sizes = dict(Counter(example.label for example in sketches).most_common())
        suspects = None
        if deep and sketches:
            from ltood.workflows.suspects import find_suspects  # torch is slow to import

            suspects = find_suspects(sketches, settings or {}, device)
    return Inspection(sizes, unreadable, {example.label: example.path for example in sketches}, suspects)


def _sketch(example: Example) -> np.ndarray | str:
    """A tiny grey copy, or why the file is unreadable."""
    try:
        image = read_image(example.path, 4 * SKETCH_SIDE).image
    except UnreadableImage as error:
        return str(error)
    return np.asarray(image.convert("L").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR))
