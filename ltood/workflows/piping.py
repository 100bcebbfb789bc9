"""Paths that another program sends, one a line."""

import codecs
import os
import sys
from collections.abc import Iterator

from ltood.data.selection import selected

STANDARD_STREAM = "-"


class PipedPaths:
    """The lines of stdin, in place of `ImageFiles`. Each gets one row: for a missing file or a folder, an error."""

    def __init__(self) -> None:
        self.paths, self.selection, self.count = [STANDARD_STREAM], selected(), None

    def __iter__(self) -> Iterator[str]:
        # Not sys.stdin itself: Python aborts at exit if a thread is still waiting on that.
        with open(sys.stdin.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                path = os.fsdecode(line.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n"))
                if path.strip() and not self.selection.excludes(path):
                    yield path
