"""Which files of a folder, and which columns of a table, are read."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath
from typing import NamedTuple

from ltood.errors import LtoodError


class Selection(NamedTuple):
    exclude: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    def excludes(self, path: str) -> bool:
        """A pattern is matched against the end of the path."""
        return any(PurePath(path).match(_trimmed(pattern)) for pattern in self.exclude)

    def options(self) -> list[str]:
        """As words of a command."""
        words = [word for pattern in self.exclude for word in ("--exclude", pattern)]
        return words + (["--columns", ",".join(self.columns)] if self.columns else [])


_selection: ContextVar[Selection | None] = ContextVar("selection", default=None)


def selected() -> Selection:
    return _selection.get() or Selection()


@contextmanager
def selecting(*, exclude: str | Sequence[str] = (), columns: str | Sequence[str] = ()) -> Iterator[None]:
    """The enclosed calls leave out what matches a glob in `exclude`, and read label tables by `columns`."""
    patterns = (exclude,) if isinstance(exclude, str) else tuple(exclude)
    names = tuple(name.strip() for name in (columns.split(",") if isinstance(columns, str) else columns))
    if not all(PurePath(_trimmed(pattern)).parts for pattern in patterns):
        raise LtoodError("--exclude is empty; give a pattern such as '*_mask.png'")
    if names and (len(names) not in (2, 3) or not all(names) or names[0].casefold() == names[1].casefold()):
        raise LtoodError(f"--columns is '{','.join(names)}'; give the headings as PATH,LABEL or PATH,LABEL,GROUP")
    token = _selection.set(Selection(patterns, names))
    try:
        yield
    finally:
        _selection.reset(token)


def _trimmed(pattern: str) -> str:
    """A pattern matches at any depth, and a folder with all that it holds, so `**` at either end adds nothing."""
    return re.sub(r"^(\*\*/)+|(/\*\*(/\*)?)+$", "", pattern)
