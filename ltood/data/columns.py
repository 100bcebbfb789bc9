"""Which columns of a table hold the files, the labels and the groups."""

import re
from itertools import islice, pairwise

from ltood import events
from ltood.data.files import has_image_extension
from ltood.data.grids import Frame, TableSource, name_of
from ltood.data.selection import selected
from ltood.data.tables import Rows, Table, columns_found, headings, open_table, possible_tables, with_headings
from ltood.errors import LtoodError

FIELDS = ("path", "label", "group")
FILE_HEADING = re.compile(r"(file|image|img|photo|picture)s?[ _-]?(name|path|file)?|path")
LABEL_HEADING = re.compile(r"(label|class|species|category|taxon|diagnosis|defect|target)(s|es)?[ _-]?(name|type)?")
NEVER_LABELS = {"", "group", "split", "set", "fold", "id", "date", "time", "note", "notes", "comment", "status"}
SAMPLED_ROWS = 1000


def read_label_rows(source: TableSource) -> Rows:
    """Each row's number, with its path, its label and perhaps its group."""
    if names := headings(selected().columns):
        table = open_table(source, names)
    else:
        table, names = _find_columns(source)
    columns = dict(zip(FIELDS, names)) if len(names) == 3 else dict(zip(FIELDS, [*names, "group"]))
    if len(names) == 2 and "group" in names:  # it was named as the labels
        del columns["group"]
    for number, cells in table.rows(names[:2], list(columns.values())[2:]):
        yield number, {field: cells.get(name, "") for field, name in columns.items()}


def paths_in(frame: Frame) -> list[str]:
    tables = possible_tables(frame)
    names = headings(selected().columns[:1]) or (_file_columns(tables[0]) if tables else [])
    if len(names) != 1 or not with_headings(tables, names):
        raise LtoodError(f"cannot tell which column holds the files (found {columns_found(tables)}); give that column")
    return [cells[names[0]] for _, cells in tables[0].rows(names)]


def _find_columns(source: TableSource) -> tuple[Table, list[str]]:
    tables = possible_tables(source)
    if table := with_headings(tables, FIELDS[:2]):
        return table, list(FIELDS[:2])
    headers = [table for table in tables if len(table.header) > 1 and not _names_an_image(table)]
    above_images = [
        table
        for table, below in pairwise(tables)
        if table in headers and table.grid is below.grid and _names_an_image(below)
    ]
    named = [table for table in headers if any(map(FILE_HEADING.fullmatch, table.header))]
    if not (found := above_images or named) and any(map(_names_an_image, tables[:1] + tables[-1:])) and not headers:
        raise LtoodError(f"{name_of(source)} has no header row; add one, such as path,label")
    if found and len(files := _file_columns(found[0])) == 1 and len(labels := _label_columns(found[0], *files)) == 1:
        events.note(f"Reading the files from the column '{files[0]}' and the labels from '{labels[0]}'.")
        return found[0], files + labels
    raise LtoodError(
        f"cannot tell which columns of {name_of(source)} hold the files and the labels (found "
        f"{columns_found(found[:1] or tables)}); name them with --columns PATH,LABEL[,GROUP], or head them path,label"
    )


def _names_an_image(table: Table) -> bool:
    return any(map(has_image_extension, table.header))


def _sample(table: Table, heading: str) -> list[str]:
    return [cells[heading] for _, cells in islice(table.rows((), [heading]), SAMPLED_ROWS)]


def _file_columns(table: Table) -> list[str]:
    if "path" in table.header:
        return ["path"]
    by_content = [name for name in table.header if name and any(map(has_image_extension, _sample(table, name)))]
    return by_content or list(filter(FILE_HEADING.fullmatch, table.header))


def _label_columns(table: Table, files: str) -> list[str]:
    """Those headed like labels, or else the only other column if its values repeat."""
    others = [name for name in table.header if name not in (files, "group", "")]
    if named := ["label"] if "label" in others else list(filter(LABEL_HEADING.fullmatch, others)):
        return named
    if len(others) != 1 or others[0] in NEVER_LABELS:
        return []
    values = _sample(table, others[0])
    return others if len(set(values)) < len(values) else []
