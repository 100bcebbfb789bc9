"""Reading CSV files as spreadsheets save them."""

import csv
import io
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from ltood.errors import LtoodError

DELIMITERS = ",;\t"
HEADER_WITHIN = 50  # rows


def clean_name(name: str) -> str:
    """Names that differ only in Unicode normalisation, no-break spaces or spaces around them are one name."""
    text = name.encode(errors="surrogateescape").decode(errors="backslashreplace")  # a folder's name may be any bytes
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def read_table(
    file: Path, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's number and its cells under the wanted headings. Cells stay text; required ones are never empty."""
    try:
        text = file.read_text(encoding="utf-8-sig")
        delimiter, header_number, header = _find_header(file, text, required)
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    except UnicodeDecodeError as error:
        raise LtoodError(f"{file} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (OSError, csv.Error) as error:
        raise LtoodError(f"cannot read {file}: {getattr(error, 'strerror', error)}") from error
    columns = {name: header.index(name) for name in (*required, *optional) if name in header}
    if repeated := [name for name in columns if header.count(name) > 1]:
        raise LtoodError(f"{file} has two columns named '{repeated[0]}'; remove or rename one")
    for number, row in enumerate(rows[header_number:], header_number + 1):
        if not "".join(row).strip() or _headings(row) == header:
            continue
        if "".join(row[len(header) :]).strip():
            raise LtoodError(f"{file}, row {number}: more cells than headings; quote text that holds {delimiter!r}")
        cells = {name: row[column].strip() if column < len(row) else "" for name, column in columns.items()}
        for name in required:
            if not cells[name]:
                raise LtoodError(f"{file}, row {number}: the {name} is empty; fill it in or remove the row")
            if "\n" in cells[name]:
                raise LtoodError(f"{file}, row {number}: the {name} holds a line break; is a quote left open?")
        yield number, cells


def _headings(row: list[str]) -> list[str]:
    return [cell.strip().casefold() for cell in row]


def _find_header(file: Path, text: str, required: Sequence[str]) -> tuple[str, int, list[str]]:
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text[:100_000]), delimiter=delimiter, skipinitialspace=True)
        for number, row in zip(range(1, HEADER_WITHIN + 1), rows):
            if set(required) <= set(_headings(row)):
                return delimiter, number, _headings(row)
    raise LtoodError(
        f"{file} has no header row with the columns {' and '.join(required)}, "
        "separated by commas, semicolons or tabs; add one"
    )
