"""Scoring each file that appears in a folder, once."""

import math
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import batched
from pathlib import Path
from typing import NamedTuple

from ltood import events
from ltood.data.files import check_present
from ltood.errors import LtoodError
from ltood.inference.model import Model
from ltood.inference.scoring import Scoring, endless_scoring
from ltood.inference.verdicts import Options, Result, columns_for, to_row
from ltood.storage.outputs import SCORES, claimed
from ltood.storage.results import Row
from ltood.storage.sorting import Sorter
from ltood.workflows.score_files import sorting_verdicts
from ltood.workflows.watch_arrivals import Stamp, sightings, stamp_of
from ltood.workflows.watch_table import GrowingTable

# How long a file must stay unchanged: to be read, and to be called damaged and not unfinished.
SECONDS_TO_SETTLE, SECONDS_TO_GIVE_UP = 1.0, 10.0
BATCH = 64
SAME_SCORE = 1e-3


def watch(
    model: Model,
    folder: Path,
    out: Path,
    options: Options,
    stop: threading.Event,
    sort_into: Path | None = None,
    link: bool = False,
    show: Callable[[Row], None] = lambda row: None,
) -> None:
    """Until `stop` is set. Paths are absolute, so that a restart from another folder knows them."""
    check_present([folder])
    if not folder.is_dir():
        raise LtoodError(f"{folder} is not a folder; use ltood score for one file")
    scoring, table = endless_scoring(model, options), GrowingTable(out, columns_for(options))
    with (
        claimed({SCORES: out}, vars(options).values(), False),
        sorting_verdicts(scoring, sort_into, [folder], link) as sorter,
    ):
        watcher = _Watcher(scoring, table, sorter)
        events.note(f"Watching {folder}. Press Ctrl-C to stop.")
        for paths in sightings(folder.resolve(), stop):
            watcher.notice(paths)
            for batch in batched(watcher.settled(), BATCH):
                if stop.is_set():
                    return
                for row in watcher.score(batch):
                    show(row)


class _Waiting(NamedTuple):
    stamp: Stamp
    since: float
    patience: float = 0  # seconds beyond those to settle


class _Done(NamedTuple):
    stamp: Stamp | None
    score: float | None  # None for an error row


class _Watcher:
    def __init__(self, scoring: Scoring, table: GrowingTable, sorter: Sorter | None) -> None:
        self.scoring, self.table, self.sorter = scoring, table, sorter
        self.waiting: dict[str, _Waiting] = {}
        self.done: dict[str, _Done] = {}
        last_row = stamp_of(table.file)
        for row in table.earlier_rows():
            stamp = stamp_of(key := _key(row["path"]))
            vouched = stamp and last_row and stamp.modified < last_row.modified and row["status"] != "error"
            self.done[key] = _Done(stamp if vouched else None, row["ood_score"])

    def notice(self, paths: Iterable[str]) -> None:
        for path in paths:
            stamp, done, waiting = stamp_of(path), self.done.get(_key(path)), self.waiting.get(path)
            if stamp is None or (done and done.stamp == stamp):
                self.waiting.pop(path, None)
            elif waiting is None or waiting.stamp != stamp:
                self.waiting[path] = _Waiting(stamp, time.monotonic())

    def settled(self) -> list[str]:
        def due(paths: Iterable[str]) -> list[str]:
            latest = time.monotonic() - SECONDS_TO_SETTLE
            return [path for path in paths if (one := self.waiting[path]).since + one.patience <= latest]

        self.notice(due(self.waiting))
        return due(self.waiting)

    def score(self, paths: Sequence[str]) -> list[Row]:
        """An image is sorted before its row is written: doing that twice is harmless, and skipping it is not."""
        rows = []
        for path, result in zip(paths, list(self.scoring.run(paths))):
            waiting = self.waiting.pop(path)
            if stamp_of(path) != waiting.stamp:
                self.notice([path])
            elif result.error and not waiting.patience:
                self.waiting[path] = waiting._replace(patience=SECONDS_TO_GIVE_UP - SECONDS_TO_SETTLE)
            elif self._is_news(path, waiting.stamp, result):
                if self.sorter and not result.error:
                    self._sort(self.sorter, path, result)
                rows.append(to_row(result, self.table.columns))
        if rows:
            self.table.append(rows)
        return rows

    def _is_news(self, path: str, stamp: Stamp, result: Result) -> bool:
        """A file that has a row gets another only if it now holds another picture."""
        key = _key(path)
        before = self.done.get(key)
        self.done[key] = _Done(stamp, before.score if before and result.error else result.ood_score)
        if before is None or result.ood_score is None:
            return before is None
        if before.score is None:
            self.table.drop_error(path)
            return True
        return not math.isclose(before.score, result.ood_score, abs_tol=SAME_SCORE)

    @staticmethod
    def _sort(sorter: Sorter, path: str, result: Result) -> None:
        try:
            sorter.place(path, result.label, result.review)
        except LtoodError:
            if os.path.exists(path):
                raise
            events.warn(f"{path} was scored, but was taken away before it could be sorted.")


def _key(path: str) -> str:
    """One name for a file, by whichever links its folder is reached."""
    folder, name = os.path.split(os.path.abspath(path))
    return os.path.join(_real_folder(folder), name)


_real_folder = lru_cache(1024)(os.path.realpath)
