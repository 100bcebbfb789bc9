"""Copying or linking images into one folder per label."""

import filecmp
import os
import re
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from ltood.data.files import StrPath
from ltood.data.images import file_digest
from ltood.errors import LtoodError
from ltood.storage.atomic import replacing

UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\ud800-\udfff]|^\.|[. ]$')


class Sorter:
    """Never moves or overwrites a file. Images with no label go into the folder 'unknown'."""

    def __init__(self, root: Path, inputs: Iterable[StrPath], link: bool, labels: Iterable[str] = ()) -> None:
        if any(root.resolve().is_relative_to(Path(given).resolve()) for given in inputs):
            raise LtoodError(f"{root} lies inside the images being read; sort into a folder elsewhere")
        self.root, self.link = root, link
        self.folders: dict[str | None, str] = {None: "unknown"}
        self.taken = {"unknown"}
        for label in labels:  # in advance, so that a class's folder does not depend on the order of the images
            self._folder_for(label)

    def _folder_for(self, label: str | None) -> str:
        if label is not None and label not in self.folders:
            safe = UNSAFE.sub("_", label).encode()[:200].decode(errors="ignore")
            options = (safe if number == 1 else f"{safe} ({number})" for number in count(1))
            self.folders[label] = next(name for name in options if name.casefold() not in self.taken)
            self.taken.add(self.folders[label].casefold())
        return self.folders[label]

    def place(self, path: str, label: str | None) -> None:
        folder, source = self.root / self._folder_for(label), Path(path)
        if folder.resolve().parent != self.root.resolve():
            raise LtoodError(f"{folder} is a link that leads out of {self.root}; remove it or sort elsewhere")
        folder.mkdir(parents=True, exist_ok=True)
        target = folder / source.name
        for attempt in count():
            if not os.path.lexists(target):
                break
            if target.is_file() and filecmp.cmp(source, target, shallow=False):
                return  # placed by an earlier run
            target = folder / f"{source.stem[:50]}-{file_digest(path).hex()[:8]}{'-' * attempt}{source.suffix}"
        if self.link:
            target.symlink_to(source.absolute())
        else:
            with replacing(target) as temporary:
                shutil.copy2(source, temporary)
