"""Labelled images, from a folder of class folders or from a table."""

import os
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

from ltood import events
from ltood.data.columns import read_label_rows
from ltood.data.files import EXCLUDED, check_present, report_skipped, visible_names, walk
from ltood.data.grids import Frame, TableSource, name_of
from ltood.data.masks import check_no_masks
from ltood.data.mistakes import check_not_splits
from ltood.data.selection import selected
from ltood.data.tables import clean_name, unquoted
from ltood.errors import LtoodError, some

Labelled = TableSource  # or a folder of class folders


class Example(NamedTuple):
    label: str
    path: str
    group: str = ""  # images of one patient, specimen or video stay on one side of every split


def read_labelled(data: Labelled) -> list[Example]:
    """The examples in `data`, in an order that does not depend on how they were listed."""
    examples = sorted(listed_examples(data))
    if not examples:
        raise LtoodError(
            f"no labelled images in {name_of(data)}; give one folder of images per class, or path,label rows"
        )
    check_no_masks((example.label, example.path) for example in examples)
    return examples


def listed_examples(data: Labelled) -> Iterable[Example]:
    if isinstance(data, Frame):
        return _from_table(data, Path())
    if not isinstance(data, str | os.PathLike):
        raise LtoodError(f"cannot read labels from a {type(data).__name__}; give a folder, a table or a data frame")
    check_present([data], "give a folder of class folders, or a CSV file")
    source = Path(data)
    return _from_folder(source) if source.is_dir() else _from_table(source, source.parent)


def _from_folder(root: Path) -> list[Example]:
    listed = visible_names(root)
    names = [name for name in listed if not selected().excludes(str(root / name))]
    folders = [name for name in names if os.path.isdir(root / name)]
    skipped = Counter({"outside any class folder": len(names) - len(folders), EXCLUDED: len(listed) - len(names)})
    places = {name: os.path.realpath(root / name) for name in folders}
    roots = {os.path.realpath(root), *places.values()}
    images = {
        name: list(walk(root / name, skipped, _Seen(roots, places[name])))
        for name in folders
        if not Path(os.path.realpath(root)).is_relative_to(places[name])  # a link back to the data folder
    }
    check_not_splits(root, images)
    report_skipped(+skipped)
    if empty := [name for name, paths in images.items() if not paths]:
        events.warn(f"Left out class folders with no images: {some(empty)}.")
    return [Example(clean_name(name) or name, path) for name, paths in images.items() for path in paths]


class _Seen(set[str]):
    """The folders that one class has entered, plus those of the other classes, which links must not lead into."""

    def __init__(self, roots: set[str], own: str) -> None:
        self.roots, self.own = roots, own

    def __contains__(self, folder: object) -> bool:
        return super().__contains__(folder) or (folder in self.roots and folder != self.own)


def _from_table(table: TableSource, folder: Path) -> Iterator[Example]:
    first_rows: dict[str, tuple[int, Example]] = {}
    file, missing, selection = name_of(table), [], selected()
    for number, cells in read_label_rows(table):
        written = PurePath(cells["path"].replace("\\", "/"))
        if selection.exclude and any(selection.excludes(str(part)) for part in (written, *written.parents)):
            continue
        path = _locate(folder, cells["path"])
        if path is None:
            missing.append(f"row {number} ({cells['path']})")
            continue
        example = Example(unquoted(cells["label"]), path, clean_name(cells.get("group", "")))
        first_number, first = first_rows.setdefault(os.path.realpath(path), (number, example))
        for field in ("label", "group"):
            if getattr(first, field) != getattr(example, field):
                raise LtoodError(
                    f"{file}, row {number}: {cells['path']} has the {field} '{getattr(example, field)}', "
                    f"but '{getattr(first, field)}' in row {first_number}; keep one"
                )
    if missing:
        raise LtoodError(
            f"{file} names files that do not exist: {some(missing)}; paths are relative to {folder.absolute()}"
        )
    return (example for _, example in first_rows.values())


def _locate(folder: Path, written: str) -> str | None:
    slashed = written.replace("\\", "/")
    spellings = (written, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
    for path in (str(folder / spelling) for spelling in spellings):
        try:
            if stat.S_ISREG(os.stat(path).st_mode):
                return path
        except PermissionError:
            return path  # to be reported as unreadable, with that cause
        except (OSError, ValueError):
            continue
    return None
