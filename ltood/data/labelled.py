"""Labelled images, from a folder of class folders or from a CSV file."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ltood import events
from ltood.data.files import StrPath, report_skipped, visible_names, walk
from ltood.data.tables import clean_name, read_table
from ltood.errors import LtoodError, some

TRAIN_NAMES = {"train", "training"}
TEST_NAMES = {"test", "testing", "val", "valid", "validation"}


class Example(NamedTuple):
    label: str
    path: str
    group: str = ""  # images of one patient, specimen or video stay on one side of every split


def read_labelled(data: StrPath) -> list[Example]:
    """The examples in `data`, in an order that does not depend on how they were listed."""
    source = Path(data)
    if not source.exists():
        raise LtoodError(f"no such file or folder: {source}; give a folder of class folders, or a CSV file")
    examples = sorted(_from_folder(source) if source.is_dir() else _from_csv(source))
    if not examples:
        raise LtoodError(f"no labelled images in {source}; give one folder of images per class, or path,label rows")
    return examples


def _from_folder(root: Path) -> Iterator[Example]:
    names = visible_names(root)
    folders = [name for name in names if (root / name).is_dir()]
    _refuse_split_folders(root, folders)
    skipped = Counter({"outside any class folder": len(names) - len(folders)})
    places = {name: os.path.realpath(root / name) for name in folders}
    roots = {os.path.realpath(root), *places.values()}
    empty = []
    for name in folders:
        if Path(os.path.realpath(root)).is_relative_to(places[name]):
            continue  # a link back to the data folder
        seen = _Seen(roots, places[name])
        paths = list(walk(root / name, skipped, seen))
        if not paths:
            empty.append(name)
        yield from (Example(clean_name(name) or name, path) for path in paths)
    report_skipped(+skipped)
    if empty:
        events.warn(f"Left out class folders with no images: {some(empty)}.")


class _Seen(set[str]):
    """The folders that one class has entered, plus those of the other classes, which links must not lead into."""

    def __init__(self, roots: set[str], own: str) -> None:
        self.roots, self.own = roots, own

    def __contains__(self, folder: object) -> bool:
        return super().__contains__(folder) or (folder in self.roots and folder != self.own)


def _refuse_split_folders(root: Path, folders: list[str]) -> None:
    """A class may be called 'train', so only a folder of folders, or nothing but split names, counts."""
    lowered = {name.lower() for name in folders}
    for train in (root / name for name in folders if name.lower() in TRAIN_NAMES):
        nested = any((train / name).is_dir() for name in visible_names(train))
        if lowered <= TRAIN_NAMES | TEST_NAMES or (nested and lowered & TEST_NAMES):
            raise LtoodError(f"{root} holds train and test splits, not classes; give one of them, such as {train}")


def _from_csv(file: Path) -> Iterator[Example]:
    first_rows: dict[str, tuple[int, Example]] = {}
    missing = []
    for number, cells in read_table(file, ("path", "label"), ("group",)):
        path = _locate(file.parent, cells["path"])
        if path is None:
            missing.append(f"row {number} ({cells['path']})")
            continue
        example = Example(clean_name(cells["label"]), path, clean_name(cells.get("group", "")))
        first_number, first = first_rows.setdefault(os.path.realpath(path), (number, example))
        for field in ("label", "group"):
            if getattr(first, field) != getattr(example, field):
                raise LtoodError(
                    f"{file}, row {number}: {cells['path']} has the {field} '{getattr(example, field)}', "
                    f"but '{getattr(first, field)}' in row {first_number}; keep one"
                )
    if missing:
        raise LtoodError(f"{file} names files that do not exist: {some(missing)}; paths are relative to the CSV file")
    return (example for _, example in first_rows.values())


def _locate(folder: Path, written: str) -> str | None:
    slashed = written.replace("\\", "/")
    spellings = (written, slashed, unicodedata.normalize("NFC", slashed), unicodedata.normalize("NFD", slashed))
    return next((str(folder / spelling) for spelling in spellings if os.path.isfile(folder / spelling)), None)
