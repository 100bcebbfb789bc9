"""Rows of text cells, from a CSV file, an Excel workbook or a data frame."""

import csv
import math
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from ltood.data.files import StrPath, has_image_extension
from ltood.errors import LtoodError, first_line

DELIMITERS = ",;\t"
ZIP_MAGIC = b"PK\3\4"
IMAGE_MAGIC = (b"\xff\xd8\xff", b"\x89PNG", b"II*\0", b"MM\0*")


@runtime_checkable
class Frame(Protocol):
    """A pandas or polars data frame."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, name: Any, /) -> Any: ...


TableSource = StrPath | Frame


class Grid(NamedTuple):
    """One way to read a table: by one delimiter, or from one sheet."""

    rows: Callable[[], Iterable[list[str]]]
    delimiter: str = ""
    first_number: int = 1


def name_of(source: TableSource) -> str:
    return "the data frame" if isinstance(source, Frame) else str(source)


def grids_of(source: TableSource, errors: str = "strict") -> list[Grid]:
    if isinstance(source, Frame):
        return [Grid(partial(_frame_rows, source), first_number=-1)]  # so that rows are numbered by position
    file = Path(source)
    try:
        with open(file, "rb") as content:
            start = content.read(4)
    except OSError as error:
        raise LtoodError(f"cannot read {file}: {error.strerror}") from error
    if has_image_extension(file) or start.startswith(IMAGE_MAGIC):
        raise LtoodError(f"{file} is an image, not a table; give a CSV or .xlsx file, or a folder of class folders")
    if file.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise LtoodError(f"{file} is a {file.suffix} spreadsheet; save it as .xlsx or as 'CSV UTF-8'")
    if start == ZIP_MAGIC:
        return [Grid(rows.copy) for rows in _sheets(file)]
    return [Grid(partial(_csv_rows, file, delimiter, errors), delimiter) for delimiter in DELIMITERS]


def _csv_rows(file: Path, delimiter: str, errors: str) -> Iterator[list[str]]:
    try:
        with open(file, encoding="utf-8-sig", errors=errors) as lines:
            yield from csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    except UnicodeDecodeError as error:
        raise LtoodError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (OSError, csv.Error) as error:
        raise LtoodError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from error


def _frame_rows(frame: Frame) -> Iterator[list[str]]:
    names = list(frame.columns)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise LtoodError(f"the data frame has two columns named '{repeated[0]}'; remove or rename one")
    yield [str(name) for name in names]
    yield from ([_text(value) for value in row] for row in zip(*(frame[name] for name in names)))


def _sheets(file: Path) -> list[list[list[str]]]:
    import openpyxl

    try:
        with open(file, "rb") as content, warnings.catch_warnings(action="ignore"):
            if "xl/workbook.xml" not in zipfile.ZipFile(content).namelist():
                raise LtoodError(f"{file} is a zip archive, not a table; unpack it and give what it holds")
            sheets = openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs state too small a range
            return [
                [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
                for sheet in sheets
                if sheet.sheet_state == "visible"
            ]
    except LtoodError:
        raise
    except Exception as error:  # the zip and XML readers raise many types
        raise LtoodError(f"{file} is a damaged zip archive or workbook ({first_line(error)}); save it again") from error


def _shown(cell: Any) -> str:
    """A sheet stores 007 as the number 7 with the format 000."""
    text = _text(cell.value)
    return text.zfill(len(cell.number_format)) if text.isdecimal() and set(cell.number_format) == {"0"} else text


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else str(value).removesuffix(".0")
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)
