"""A table of scores that grows a row at a time. It is its own record of what is done, so a kill cannot upset that."""

import csv
import io
import json
import os
from itertools import chain
from pathlib import Path

from ltood.errors import LtoodError
from ltood.storage.atomic import write_file, writing
from ltood.storage.results import JSON_LINES, Row, csv_line, read_rows


class GrowingTable:
    def __init__(self, file: Path, columns: list[str]) -> None:
        if file.suffix.lower() not in (".csv", *JSON_LINES):
            raise LtoodError(f"cannot tell the format of {file}; give --out a file name that ends in .csv or .jsonl")
        self.file, self.columns, self.is_csv = file, columns, file.suffix.lower() == ".csv"
        self.header = csv_line(columns) if self.is_csv else b""

    def earlier_rows(self) -> list[Row]:
        """Make the file ready for more rows. A last line that a crash tore is dropped."""
        with writing(self.file), open(self.file, "a+b") as file:
            file.seek(0)
            first = file.readline()
            if first.endswith(b"\n") and self._columns_in(first) != self.columns:
                raise LtoodError(f"{self.file} has other columns; give the options that wrote it, or another --out")
            whole = sum(len(line) for line in chain([first], file) if line.endswith(b"\n"))
            if whole < file.tell():
                file.truncate(whole)
        self.append([])
        return list(read_rows(self.file))

    def append(self, rows: list[Row]) -> None:
        """The file is opened each time, so that it may be moved away to start a new one."""
        lines = b"".join(map(self._line, rows))
        with writing(self.file), open(self.file, "ab") as file:
            file.write(lines if file.tell() else self.header + lines)
            file.flush()
            os.fsync(file.fileno())

    def drop_error(self, path: str) -> None:
        """For a file that was not damaged after all, but late."""
        text = self.file.read_bytes().decode(errors="surrogateescape") if self.file.exists() else ""
        lines = io.StringIO(text, newline="")
        rows = csv.DictReader(lines) if self.is_csv else map(json.loads, filter(str.strip, lines))
        kept = (row for row in rows if (os.path.abspath(row["path"]), row["status"]) != (path, "error"))
        write_file(self.file, self.header + b"".join(map(self._line, kept)))

    def _line(self, row: Row) -> bytes:
        return csv_line(self.columns, row) if self.is_csv else f"{json.dumps(row)}\n".encode()

    def _columns_in(self, line: bytes) -> list[str]:
        text = line.decode(errors="replace").strip()
        try:
            return text.split(",") if self.is_csv else list(json.loads(text))
        except ValueError:
            return []
