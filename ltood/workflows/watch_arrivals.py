"""Noticing the image files that appear in a folder, and waiting until each has stopped growing."""

import os
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import watchfiles
from watchfiles._rust_notify import WatchfilesRustInternalError

from ltood.data.files import SYSTEM_NAMES, has_image_extension, visible_names, walk
from ltood.data.selection import selected
from ltood.errors import LtoodError

TICK_MS = 200
SECONDS_BETWEEN_SWEEPS = 30  # a network share reports no changes


class Stamp(NamedTuple):
    size: int
    modified: int  # in nanoseconds


def stamp_of(path: str | Path) -> Stamp | None:
    with suppress(OSError):
        state = os.stat(path)
        return Stamp(state.st_size, state.st_mtime_ns)
    return None


def sightings(folder: Path, stop: threading.Event) -> Iterator[list[str]]:
    """A few times a second, the images that may be new or changed. The first time, and now and then, all of them."""
    while not stop.is_set():
        next_sweep = 0.0
        # watchfiles gives up on a name that is not Unicode, which a sweep finds all the same.
        with suppress(WatchfilesRustInternalError):
            for changes in watchfiles.watch(
                folder,
                watch_filter=None,
                debounce=TICK_MS,
                rust_timeout=TICK_MS,
                yield_on_timeout=True,
                stop_event=stop,
                ignore_permission_denied=True,
            ):
                places = sorted({path for _, path in changes if _is_wanted(Path(path), folder)})
                if sweeping := time.monotonic() >= next_sweep:
                    places = [str(folder)]
                try:
                    yield list(_images_in(places))
                except LtoodError:  # a subfolder went while it was being listed
                    visible_names(folder)  # or else the folder itself did, and this says so
                    next_sweep = 0
                else:
                    next_sweep = time.monotonic() + SECONDS_BETWEEN_SWEEPS if sweeping else next_sweep


def _is_wanted(path: Path, folder: Path) -> bool:
    """Whether a walk of `folder` would reach it."""
    steps = [step for step in (path, *path.parents) if step != folder and step.is_relative_to(folder)]
    hidden = any(step.name.startswith(".") or step.name.lower() in SYSTEM_NAMES for step in steps)
    return bool(steps) and not hidden and not any(selected().excludes(str(step)) for step in steps)


def _images_in(places: Iterable[str]) -> Iterator[str]:
    for place in places:
        if os.path.isdir(place):
            yield from walk(place, Counter(), set())
        elif has_image_extension(place):
            yield place
