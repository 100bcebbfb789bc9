"""Reading tables as spreadsheets save them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from ltood.data.grids import Grid, TableSource, grids_of, name_of
from ltood.errors import LtoodError, some

HEADER_WITHIN = 50  # rows
FORMULA_ERROR = re.compile(r"#(N/A|N/B|N/D|NV|[¡¿]?[A-Z][A-Z/0]+[!?])|Err:\d{3}")
FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@]")
THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,\s])\d{3}((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?")
Rows = Iterator[tuple[int, dict[str, str]]]


def clean_name(name: str) -> str:
    """Names that differ only in Unicode normalisation, no-break spaces or spaces around them are one name."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")  # a folder's name may be any bytes
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def unquoted(label: str) -> str:
    """A label without the mark that keeps a spreadsheet from running it as a formula."""
    return clean_name(label[1:] if label.startswith("'") and FORMULA.match(label[1:]) else label)


def headings(row: Sequence[str]) -> list[str]:
    return [clean_name(cell).casefold() for cell in row]


@dataclass(frozen=True)
class Table:
    name: str
    grid: Grid
    header_row: int  # counted from 0
    header: list[str]  # in lower case

    def rows(self, required: Sequence[str], optional: Sequence[str] = ()) -> Rows:
        """Each row's number and its cells under these headings. Cells stay text; required ones are never empty."""
        columns = {name: self.header.index(name) for name in (*required, *optional) if name in self.header}
        if repeated := [name for name in columns if self.header.count(name) > 1]:
            raise LtoodError(f"{self.name} has two columns named '{repeated[0]}'; remove or rename one")
        for number, row in islice(enumerate(self.grid.rows(), self.grid.first_number), self.header_row + 1, None):
            if not "".join(row).strip() or (headings(row[:1]) == self.header[:1] and headings(row) == self.header):
                continue
            place = f"{self.name}, row {number}"
            if self.grid.delimiter and "".join(row[len(self.header) :]).strip():
                raise LtoodError(f"{place}: more cells than headings; quote text that holds {self.grid.delimiter!r}")
            cells = {name: row[column].strip() if column < len(row) else "" for name, column in columns.items()}
            for name in required:
                if not cells[name]:
                    raise LtoodError(f"{place}: the {name} is empty; fill it in or remove the row")
                if "\n" in cells[name]:
                    raise LtoodError(f"{place}: the {name} holds a line break; is a quote left open?")
            for name, cell in cells.items():
                if FORMULA_ERROR.fullmatch(cell):
                    raise LtoodError(f"{place}: the {name} is {cell}, a formula's error; correct it or remove the row")
            yield number, cells

    def numbers(self, cells: Mapping[int, str]) -> list[float]:
        """One column, by row number. 1,200 counts as decimals only if another cell uses that mark for them."""
        unsure = {number: cell for number, cell in cells.items() if THOUSANDS_OR_DECIMALS.fullmatch(cell)}
        marks = {mark for number, cell in cells.items() if number not in unsure for mark in _decimal_mark(cell)}
        if self.grid.delimiter != ";" and "," not in marks:
            marks.add(".")
        for number, cell in unsure.items():
            if cell[-4] not in marks:
                whole = cell.replace(cell[-4], "")
                raise LtoodError(f"{self.name}, row {number}: '{cell}' can be read two ways; write {whole} or {cell}0")
        return [to_number(cell, f"{self.name}, row {number}") for number, cell in cells.items()]


def _decimal_mark(cell: str) -> list[str]:
    return [mark for mark in re.findall("[.,]", cell)[-1:] if cell.count(mark) == 1]


def to_number(cell: str, place: str) -> float:
    """With a decimal point or a decimal comma, and thousands marks where they can be nothing else."""
    grouped = not THOUSANDS_OR_DECIMALS.fullmatch(cell) and GROUPED.fullmatch(cell)
    try:
        return float(
            (cell.replace(grouped["mark"], "") if grouped else cell).replace(",", ".").replace("\N{MINUS SIGN}", "-")
        )
    except ValueError:
        raise LtoodError(f"{place}: '{cell}' is not a plain number; write it like 0.25 or 1200") from None


def possible_tables(source: TableSource, errors: str = "strict") -> list[Table]:
    """The table as it would be with each of its first rows as the header."""
    return [
        Table(name_of(source), grid, number, headings(row))
        for grid in grids_of(source, errors)
        for number, row in enumerate(islice(grid.rows(), HEADER_WITHIN if grid.first_number > 0 else 1))
        if "".join(row).strip()
    ]


def with_headings(tables: Sequence[Table], required: Sequence[str]) -> Table | None:
    return next((table for table in tables if set(required) <= set(table.header)), None)


def columns_found(tables: Sequence[Table]) -> str:
    widest = max((list(filter(None, table.header)) for table in tables), key=len, default=[])
    return some((f"'{name[:40]}'" for name in widest), 12) or "nothing"


def open_table(source: TableSource, required: Sequence[str], errors: str = "strict") -> Table:
    tables = possible_tables(source, errors)
    if table := with_headings(tables, required):
        return table
    raise LtoodError(
        f"{name_of(source)} has no header row with the columns {', '.join(required)}, separated by commas, "
        f"semicolons or tabs (found {columns_found(tables)}); add or correct it"
    )


def read_table(source: TableSource, required: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    return open_table(source, required).rows(required, optional)
