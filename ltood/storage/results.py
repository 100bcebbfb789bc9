"""Result tables as CSV and JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ltood.errors import LtoodError, first_line
from ltood.storage.atomic import replacing
from ltood.storage.journal import Journal

Row = dict[str, Any]
JSON_LINES = (".jsonl", ".ndjson")
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def write_csv(file: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with (
        replacing(file) as temporary,
        open(temporary, "w", newline="", encoding="utf-8", errors="surrogateescape") as out,
    ):
        writer = csv.writer(out)
        writer.writerow(columns)
        writer.writerows([_inert(name, row[name]) for name in columns] for row in rows)


def _inert(column: str, value: Any) -> Any:
    """Keep a spreadsheet from running a cell as a formula."""
    value = "|".join(value) if isinstance(value, list) else value
    if not isinstance(value, str) or not FORMULA.match(value):
        return value
    return f"./{value}" if column == "path" else value if PLAIN_NUMBER.fullmatch(value) else f"'{value}"


def read_rows(file: Path) -> Iterator[Row]:
    """The rows of a finished table."""
    try:
        with open(file, newline="", encoding="utf-8-sig", errors="surrogateescape") as lines:
            for row in map(json.loads, lines) if file.suffix.lower() in JSON_LINES else csv.DictReader(lines):
                numbers = {
                    name: None if row[name] in ("", None) else float(row[name]) for name in ("ood_score", "p_value")
                }
                yield {name: row[name] for name in ("path", "status", "label", "error")} | numbers
    except (ValueError, KeyError, TypeError, csv.Error) as error:
        raise LtoodError(f"{file} is not a table as ltood score wrote it ({first_line(error)})") from error


class ResultFile:
    """Rows go into a journal beside the file, one JSON line each, and the file appears only when it is whole."""

    def __init__(self, file: Path, columns: Sequence[str], identity: Mapping[str, str], resume: bool) -> None:
        if file.suffix.lower() not in (".csv", *JSON_LINES) or file.is_dir():
            raise LtoodError(f"cannot tell the format of {file}; give --out a file name that ends in .csv or .jsonl")
        self.file, self.columns = file, columns
        self.journal = Journal(file.with_name(f"{file.name}.partial"), identity)
        self.resuming = resume and self.journal.exists()
        if self.resuming and (changed := self.journal.changes()):
            raise LtoodError(f"cannot resume {file}: changed since then: {changed}; leave out --resume")

    def earlier_rows(self) -> Iterator[Row]:
        """What an interrupted run had scored."""
        return self.journal.entries() if self.resuming else iter(())

    def remaining(self, paths: Iterable[str]) -> Iterator[str]:
        done = Counter(row["path"] for row in self.earlier_rows())

        def is_new(path: str) -> bool:
            if path not in done:
                return True
            done[path] -= 1
            return done[path] < 0

        return filter(is_new, paths)

    def write(self, rows: Iterable[Row]) -> None:
        if not self.resuming:
            self.journal.start()
        self.journal.extend(rows)
        if self.file.suffix.lower() == ".csv":
            write_csv(self.file, self.columns, self.journal.entries())
        else:
            with replacing(self.file) as temporary, open(temporary, "wb") as out:
                out.writelines(f"{json.dumps(row)}\n".encode() for row in self.journal.entries())
        self.journal.file.unlink()
