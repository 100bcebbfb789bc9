"""The record from which an interrupted run continues: what run it is, then one JSON line for each thing done."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ltood.storage.atomic import write_file, writing


class Journal:
    def __init__(self, file: Path, identity: Mapping[str, Any]) -> None:
        self.file, self.identity = file, json.loads(json.dumps(identity))

    def exists(self) -> bool:
        return self.file.is_file()

    def changes(self) -> str:
        """The parts of the identity in which the run on disk differs."""
        try:
            with open(self.file, "rb") as lines:
                before = dict(json.loads(lines.readline()))
        except (ValueError, TypeError):
            return "its unreadable record"
        return ", ".join(key for key, value in self.identity.items() if before.get(key) != value)

    def start(self) -> None:
        write_file(self.file, f"{json.dumps(self.identity)}\n")

    def entries(self) -> Iterator[dict[str, Any]]:
        with open(self.file, "rb") as lines:
            next(lines)
            yield from (json.loads(line) for line in lines if line.endswith(b"}\n"))

    def extend(self, entries: Iterable[Mapping[str, Any]]) -> None:
        """Each entry is written as it arrives. A last line that a kill tore is dropped first."""
        with writing(self.file), open(self.file, "r+b") as file:
            file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        for entry in entries:
            with writing(self.file), open(self.file, "ab") as file:
                file.write(f"{json.dumps(entry)}\n".encode())
