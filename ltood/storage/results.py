"""Result tables as CSV and JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ltood.data.tables import FORMULA, Rows, open_table, to_number, unquoted
from ltood.errors import LtoodError, first_line
from ltood.storage.atomic import replacing
from ltood.storage.journal import Journal

Row = dict[str, Any]
JSON_LINES = (".jsonl", ".ndjson")
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
READ_COLUMNS = ("path", "status", "label", "ood_score", "p_value", "error")
NEEDED = {"known": ("label", "ood_score", "p_value"), "unknown": ("ood_score", "p_value"), "error": ()}
MARKS = {"true": True, "false": False}
RANGES = {"ood_score": (-1e6, 1e6), "p_value": (0, 1)}


def write_csv(file: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    with replacing(file) as temporary, open(temporary, "wb") as out:
        out.write(csv_line(columns))
        out.writelines(csv_line(columns, row) for row in rows)


def csv_line(columns: Sequence[str], row: Mapping[str, Any] | None = None) -> bytes:
    """One row, or with none, the header."""
    csv.writer(line := io.StringIO()).writerow(
        columns if row is None else [_inert(name, row[name]) for name in columns]
    )
    return line.getvalue().encode(errors="surrogateescape")


def _inert(column: str, value: Any) -> Any:
    """Keep a spreadsheet from running a cell as a formula."""
    if isinstance(value, bool):
        return str(value).lower()
    value = "|".join(value) if isinstance(value, list) else value
    if not isinstance(value, str) or not FORMULA.match(value):
        return value
    return f"./{value}" if column == "path" else value if PLAIN_NUMBER.fullmatch(value) else f"'{value}"


def read_rows(file: Path) -> Iterator[Row]:
    """The rows of a finished table, also after a spreadsheet has saved it again."""
    for number, cells in _json_lines(file) if file.suffix.lower() in JSON_LINES else _cells(file):
        place, status = f"{file}, row {number}", cells["status"].lower()
        if status not in NEEDED:
            raise LtoodError(f"{place}: the status is '{cells['status']}'; write known, unknown or error")
        if empty := [name for name in NEEDED[status] if not cells[name]]:
            raise LtoodError(f"{place}: the status is {status}, but {empty[0]} is empty; fill it in or remove the row")
        row: Row = cells | {"status": status, "label": unquoted(cells["label"]) if status == "known" else None}
        row["review"] = MARKS.get(cells["review"].casefold())
        for name, (least, most) in RANGES.items():
            row[name] = None if status == "error" else to_number(cells[name], place)
            if row[name] is not None and not least <= row[name] <= most:
                raise LtoodError(f"{place}: {cells[name]} cannot be the {name}; score the images again")
        yield row


def _cells(file: Path) -> Rows:
    table = open_table(file, READ_COLUMNS[:-1], errors="surrogateescape")
    return (
        (number, {"error": "", "review": ""} | cells)
        for number, cells in table.rows(["status"], [*READ_COLUMNS, "review"])
    )


def _json_lines(file: Path) -> Rows:
    try:
        with open(file, encoding="utf-8-sig", errors="surrogateescape") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    row = json.loads(line)
                    cells = {name: "" if row[name] is None else str(row[name]) for name in READ_COLUMNS}
                    yield number, cells | {"review": str(row.get("review"))}
    except OSError as error:
        raise LtoodError(f"cannot read {file}: {error.strerror}") from error
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else first_line(error)
        raise LtoodError(f"{file}, row {number}: not a row as ltood score writes it ({cause})") from error


def unfinished_file(file: Path) -> Path:
    return file.with_name(f"{file.name}.partial")


class ResultFile:
    """Rows go into a journal beside the file, one JSON line each, and the file appears only when it is whole."""

    def __init__(self, file: Path, columns: Sequence[str], identity: Mapping[str, str], resume: bool) -> None:
        if file.suffix.lower() not in (".csv", *JSON_LINES) or file.is_dir():
            raise LtoodError(f"cannot tell the format of {file}; give --out a file name that ends in .csv or .jsonl")
        self.file, self.columns = file, columns
        self.journal = Journal(unfinished_file(file), identity)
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
