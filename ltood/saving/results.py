"""Result tables as CSV and JSON Lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ltood.errors import LtoodError, first_line
from ltood.saving.atomic import replacing, write_file

if TYPE_CHECKING:
    from ltood.scoring import Options, Result

Row = dict[str, Any]
JSON_LINES = (".jsonl", ".ndjson")
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def columns_for(options: "Options") -> list[str]:
    extra = [f"{name}_{rank}" for rank in range(2, options.top + 1) for name in ("label", "confidence")]
    sets = ["candidates"] * (options.coverage is not None)
    return ["path", "status", "label", "confidence", "ood_score", "p_value", "error", "note", *extra, *sets]


def to_row(result: "Result", columns: Sequence[str]) -> Row:
    cells = vars(result) | {"candidates": list(result.candidates)}
    for rank, (label, confidence) in enumerate(result.alternatives, 2):
        cells |= {f"label_{rank}": label, f"confidence_{rank}": confidence}
    return {name: cells.get(name) for name in columns}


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

    def __init__(self, file: Path, columns: Sequence[str], identity: str, resume: bool) -> None:
        if file.suffix.lower() not in (".csv", *JSON_LINES) or file.is_dir():
            raise LtoodError(f"cannot tell the format of {file}; give --out a file name that ends in .csv or .jsonl")
        self.file, self.columns, self.heading = file, columns, f"{json.dumps(identity)}\n"
        self.journal = file.with_name(f"{file.name}.partial")
        self.resuming = resume and self.journal.is_file()
        if self.resuming:
            with open(self.journal, encoding="ascii", errors="replace") as lines:
                if lines.readline() != self.heading:
                    raise LtoodError(f"cannot resume {file}: the model, inputs or options changed; leave out --resume")

    def earlier_rows(self) -> Iterator[Row]:
        """What an interrupted run had scored."""
        return map(json.loads, self._lines()) if self.resuming else iter(())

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
            write_file(self.journal, self.heading)
        with open(self.journal, "r+b", buffering=0) as journal:
            journal.truncate(journal.seek(len(self.heading) + sum(map(len, self._lines()))))  # drops a torn last line
            for row in rows:
                line = memoryview(f"{json.dumps(row)}\n".encode())
                while line:
                    line = line[journal.write(line) :]
        if self.file.suffix.lower() == ".csv":
            write_csv(self.file, self.columns, map(json.loads, self._lines()))
        else:
            with replacing(self.file) as temporary, open(temporary, "wb") as out:
                out.writelines(self._lines())
        self.journal.unlink()

    def _lines(self) -> Iterator[bytes]:
        with open(self.journal, "rb") as lines:
            next(lines)
            yield from (line for line in lines if line.endswith(b"}\n"))
