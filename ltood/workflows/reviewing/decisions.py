"""What a person has decided, on disk: labels in a label table, and the rest in a file beside it."""

import json
import os
import re
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from ltood.data.tables import open_table, unquoted
from ltood.errors import LtoodError, first_line
from ltood.storage.atomic import write_file
from ltood.storage.outputs import Kind
from ltood.storage.results import csv_line

COLUMNS = ("path", "label")
UNWRITABLE = re.compile(r"[\r\n\ud800-\udfff]|\s$")  # in a path that a label table is to give back
LABELS = Kind("a table of just path,label", rb'(\xef\xbb\xbf)?"?path"?[,;\t]"?label"?(\r|\n|\Z)')


class Fate(Enum):
    OPEN = "open"
    DISCARDED = "discarded"


Decision = str | Fate  # a label, or the lack of one


class Decisions:
    """Images are known by their real paths. Rows about images that are not under review are kept."""

    def __init__(self, file: Path) -> None:
        self.file, self.notes_file = file, file.with_name(f"{file.name}.review.json")
        self._place = Path(os.path.realpath(file))  # so that a link to the table stays a link
        self._folder = os.path.join(os.path.realpath(file.parent), "")
        self.labels: dict[str, str] = {}
        self._lines: dict[str, bytes] = {}  # the table's rows, ready to write
        self.discarded: set[str] = set()
        self.taught: dict[str, str] = {}  # a model's fingerprint: the folder of the last one that was taught from it
        self.read()

    def of(self, real_path: str) -> Decision:
        """A label outranks a discard, so that a kill between the two files' writes leaves the old or the new state."""
        return self.labels.get(real_path) or (Fate.DISCARDED if real_path in self.discarded else Fate.OPEN)

    def read(self) -> None:
        labels, lines, stamp = {}, {}, self._stamp()
        if stamp and stamp[0]:
            table = open_table(self.file, COLUMNS)
            if tuple(filter(None, table.header)) != COLUMNS:
                raise LtoodError(f"{self.file} has more columns than path and label, which would be lost; remove them")
            for _, cells in table.rows(COLUMNS):
                real, label = self._real(cells["path"]), unquoted(cells["label"])
                labels[real], lines[real] = label, csv_line(COLUMNS, {"path": cells["path"], "label": label})
        notes = self._read_notes()
        self.labels, self._lines, self._seen = labels, lines, stamp
        self.discarded, self.taught = set(map(self._real, notes["discarded"])) - labels.keys(), notes["taught"]

    def edited_elsewhere(self) -> bool:
        return self._stamp() != self._seen

    def change(self, decisions: Mapping[tuple[str, str], Decision]) -> None:
        """Keys are an image's path and its real path. If a write fails, nothing changes in memory."""
        labels, lines, discarded = self.labels.copy(), self._lines.copy(), self.discarded.copy()
        for (path, real), decision in decisions.items():
            if isinstance(decision, str):
                labels[real], lines[real] = decision, self._line(path, decision)
            elif labels.pop(real, None):
                del lines[real]
            (discarded.add if decision is Fate.DISCARDED else discarded.discard)(real)
        either = discarded | self.discarded
        if either != self.discarded:
            self._write_notes(either)
        self._write_labels(lines)
        if either != discarded:
            self._write_notes(discarded)
        self.labels, self._lines, self.discarded = labels, lines, discarded

    def record_teaching(self, fingerprint: str, folder: Path) -> None:
        self.taught[fingerprint] = self._written(os.path.realpath(folder))
        self._write_notes(self.discarded)

    def taught_from(self, fingerprint: str) -> Path | None:
        return Path(self._real(self.taught[fingerprint])) if fingerprint in self.taught else None

    def _line(self, path: str, label: str) -> bytes:
        written = self._written(path)
        if UNWRITABLE.search(written):
            raise LtoodError(f"a label table cannot hold the name {written!r}; rename the file and start again")
        return csv_line(COLUMNS, {"path": f"./{written}" if written[0].isspace() else written, "label": label})

    def _written(self, path: str) -> str:
        """Relative where the image lies below the table, so that the two can move together."""
        return path.removeprefix(self._folder)

    def _real(self, written: str) -> str:
        return os.path.realpath(os.path.join(self._folder, written))

    def _write_labels(self, lines: Mapping[str, bytes]) -> None:
        write_file(self._place, csv_line(COLUMNS) + b"".join(lines.values()))
        self._seen = self._stamp()

    def _write_notes(self, discarded: set[str]) -> None:
        write_file(
            self.notes_file, json.dumps({"discarded": list(map(self._written, discarded)), "taught": self.taught})
        )

    def _read_notes(self) -> dict[str, Any]:
        if not self.notes_file.exists():
            return {"discarded": [], "taught": {}}
        try:
            notes = json.loads(self.notes_file.read_bytes())
            return {"discarded": list(map(os.fspath, notes["discarded"])), "taught": dict(notes["taught"])}
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise LtoodError(
                f"cannot read the discards in {self.notes_file} ({first_line(error)}); restore it or move it away"
            ) from error

    def _stamp(self) -> tuple[int, int] | None:
        return (state.st_size, state.st_mtime_ns) if self.file.exists() and (state := self.file.stat()) else None
