"""Copying or linking images into one folder per label."""

import filecmp
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ltood import events
from ltood.data.files import StrPath, visible_names
from ltood.data.images import file_digest
from ltood.errors import LtoodError
from ltood.storage.atomic import HIDDEN, replacing, writing
from ltood.storage.journal import Journal
from ltood.storage.locks import clear_temporaries, locked
from ltood.system.launch import speaks

UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.|[. ]$')
RECORD = f"{HIDDEN}sorted.json"
REVIEW = "review"


@contextmanager
def sorting(
    root: StrPath | None,
    inputs: Iterable[StrPath],
    link: bool,
    sorted_by: Mapping[str, str],
    labels: Iterable[str] = (),
    reviewing: bool = False,
) -> Iterator["Sorter | None"]:
    """A sorter that has `root` to itself. `sorted_by` holds all that decides an image's folder."""
    if root is None:
        yield None
        return
    root = Path(root)
    if any(root.resolve().is_relative_to(Path(given).resolve()) for given in inputs):
        raise LtoodError(f"{root} lies inside the images being read; sort into a folder elsewhere")
    if os.path.isfile(root):
        raise LtoodError(f"{root} is a file; sort into a folder")
    with locked(root):
        sorter = Sorter(root, link, labels, Journal(root / RECORD, sorted_by), reviewing)
        if speaks():
            clear_temporaries(root, f"*/{HIDDEN}*.tmp")
        yield sorter
    if sorter.left_elsewhere:
        events.note(f"{sorter.left_elsewhere} images were already in another folder of {root}, and stay only there.")


class Sorter:
    """Never moves or overwrites a file. Images with no label go into 'unknown', and marked ones into 'review'."""

    def __init__(self, root: Path, link: bool, labels: Iterable[str], record: Journal, reviewing: bool = False) -> None:
        self.root, self.link, self.record = root, link, record
        self.recorded, self.left_elsewhere = False, 0
        self.present = [name for name in visible_names(root) if (root / name).is_dir()] if root.exists() else []
        self.earlier: dict[str, list[str]] = defaultdict(list)  # file name: the folders that hold it
        for folder in (name for name in self.present if os.access(root / name, os.R_OK)):
            for name in visible_names(root / folder):
                self.earlier[name].append(folder)
        if self.earlier and record.exists() and (changed := record.changes()):
            raise LtoodError(f"{root} was sorted before, with another {changed.split(', ')[0]}; sort into a new folder")
        self.folders: dict[str | None, str] = {None: "unknown"}
        self.taken = {"unknown", REVIEW} if reviewing else {"unknown"}
        for label in labels:  # in advance, so that a class's folder does not depend on the order of the images
            self._folder_for(label)

    def _folder_for(self, label: str | None) -> str:
        if label is not None and label not in self.folders:
            safe = UNSAFE.sub("_", label).encode()[:200].decode(errors="ignore")
            options = (safe if number == 1 else f"{safe} ({number})" for number in count(1))
            self.folders[label] = next(name for name in options if name.casefold() not in self.taken)
            self.taken.add(self.folders[label].casefold())
        return self.folders[label]

    def earlier_folder(self, path: str) -> str | None:
        """Where the image was when this run began. Someone may have moved it there by hand."""
        for name in _names_for(Path(path)) if self.earlier else ():
            if name not in self.earlier:
                break
            for folder in self.earlier[name]:
                if _same_content(path, self.root / folder / name):
                    return folder
        return None

    def place(self, path: str, label: str | None, marked: bool | None = False) -> None:
        folder, source = self.root / (REVIEW if marked else self._folder_for(label)), Path(path)
        if earlier := self.earlier_folder(path):
            self.left_elsewhere += earlier != folder.name
            return
        if folder.resolve().parent != self.root.resolve():
            raise LtoodError(f"{folder} is a link that leads out of {self.root}; remove it or sort elsewhere")
        if not self.recorded:
            self.record.start()
            self.recorded = True
        for target in (folder / name for name in _names_for(source)):
            if not os.path.lexists(target):
                break
            if _same_content(path, target):
                return
        if self.link:
            with writing(target):
                folder.mkdir(exist_ok=True)
                target.symlink_to(source.absolute())
        else:
            _copy(source, target)


def _names_for(source: Path) -> Iterator[str]:
    yield source.name
    stem = f"{source.stem[:50]}-{file_digest(str(source)).hex()[:8]}"
    yield from (f"{stem}{'-' * attempt}{source.suffix}" for attempt in count())


def _same_content(path: str, other: Path) -> bool:
    with suppress(OSError):
        return filecmp.cmp(path, other, shallow=False)
    return False


def _copy(source: Path, target: Path) -> None:
    try:
        content = open(source, "rb")  # noqa: SIM115
    except OSError as error:
        raise LtoodError(f"cannot read {source}: {error.strerror}") from error
    with content, replacing(target) as temporary, open(temporary, "wb") as copy:
        shutil.copyfileobj(content, copy)
    with suppress(OSError):  # last, since the original may be read-only; some file systems keep no such details
        shutil.copystat(source, target)
