"""Finding image files."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ltood import events
from ltood.data.selection import Selection, selected
from ltood.errors import LtoodError, some

StrPath = str | os.PathLike[str]

EXTENSIONS = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".tif", ".tiff", ".webp", ".bmp", ".gif", ".avif",
    ".heic", ".heif", ".hif", ".jp2", ".j2k", ".jpf", ".jpx", ".pnm", ".pbm", ".pgm", ".ppm", ".pfm",
})  # fmt: skip
SYSTEM_NAMES = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})
EXCLUDED = "excluded"


def has_image_extension(name: StrPath) -> bool:
    return os.path.splitext(name)[1].lower() in EXTENSIONS


def check_present(paths: Iterable[StrPath], advice: str = "check the path") -> None:
    missing = []
    for path in paths:
        try:
            os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            missing.append(path)
        except OSError as error:
            raise LtoodError(f"cannot read {path}: {error.strerror}") from error
    if missing:
        raise LtoodError(f"no such file or folder: {some(missing)}; {advice}")


def visible_names(folder: StrPath) -> list[str]:
    """A folder's entries in order, without hidden files and the litter of operating systems."""
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise LtoodError(f"cannot read the folder {folder}: {error.strerror}") from error
    return sorted(name for name in names if not name.startswith(".") and name.lower() not in SYSTEM_NAMES)


def walk(folder: StrPath, skipped: Counter[str], seen: set[str], selection: Selection | None = None) -> Iterator[str]:
    """Image files below `folder`. Links are followed, but no folder is entered twice, or if it is in `seen`."""
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    selection = selection or selected()
    for name in visible_names(folder):
        path = os.path.join(folder, name)
        if selection.excludes(path):
            skipped[EXCLUDED] += 1
        elif os.path.isdir(path):
            if not os.access(path, os.R_OK | os.X_OK):
                yield path  # to be reported like an unreadable file
            elif not Path(real).is_relative_to(os.path.realpath(path)):  # a link upwards is a loop
                yield from walk(path, skipped, seen, selection)
        elif has_image_extension(name):
            yield path
        else:
            skipped[os.path.splitext(name)[1].lower() or "no extension"] += 1


def report_skipped(skipped: Counter[str]) -> None:
    if skipped:
        kinds = some(f"{count} {kind}" for kind, count in skipped.most_common())
        events.note(f"Skipped {skipped.total()} files that are not class images ({kinds}).")


class ImageFiles:
    """The images in some files and folders. They are counted once and listed lazily, so memory stays flat."""

    def __init__(self, paths: Iterable[StrPath]) -> None:
        self.paths, self.selection = [os.fspath(path) for path in paths], selected()
        check_present(self.paths)
        skipped: Counter[str] = Counter()
        self.count = sum(1 for _ in self._list(skipped))
        if not self.count:
            advice = "exclude less" if skipped[EXCLUDED] else "give a folder with JPEG, PNG, TIFF or similar files"
            raise LtoodError(f"no images in {some(self.paths)}; {advice}")
        report_skipped(skipped)

    def _list(self, skipped: Counter[str]) -> Iterator[str]:
        seen: set[str] = set()
        for path in self.paths:
            if os.path.isdir(path):
                yield from walk(path, skipped, seen, self.selection)
            elif self.selection.excludes(path):
                skipped[EXCLUDED] += 1
            else:
                yield path

    def __iter__(self) -> Iterator[str]:
        return self._list(Counter())

    def __len__(self) -> int:
        return self.count
