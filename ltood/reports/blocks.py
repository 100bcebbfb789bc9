"""The pieces that a report is made of. All text in them is plain: each renderer escapes it in its own way."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
LEVELS = " ▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1  # the rest are figures
    pictured: bool = False  # HTML leaves it out, since a chart or a gallery there says the same


@dataclass(frozen=True)
class Matrix:
    """Counts by class and label. A column beyond the names holds the other labels."""

    title: str
    names: Sequence[str]
    counts: Sequence[Sequence[int]]

    def table(self) -> Table:
        """Columns go by number, so that it fits a terminal."""
        columns = [*map(str, range(1, len(self.names) + 1)), "other"][: len(self.counts[0])]
        rows = [
            (f"{number:>2} {name}", *(str(count or "·") for count in counts))
            for number, (name, counts) in enumerate(zip(self.names, self.counts), 1)
        ]
        return Table(self.title, ["class", *columns], rows)


@dataclass(frozen=True)
class Bars:
    """Rows of bars over one axis, each scaled to its own tallest."""

    title: str
    series: dict[str, list[float]]
    ends: tuple[str, str]
    marker: float | None = None  # the threshold, as a share of the axis

    @property
    def heading(self) -> str:
        return self.title + " (each series has its own scale)" * (len(self.series) > 1)

    def lines(self, height: int = 3) -> list[tuple[str, str]]:
        """As text: a name and a line of block characters."""
        lines, width = [], len(next(iter(self.series.values())))
        for name, values in self.series.items():
            eighths = [max(value > 0, round(8 * height * value / (max(values) or 1))) for value in values]
            for row in reversed(range(height)):
                lines.append((name * (row == 0), "".join(LEVELS[min(8, max(0, e - 8 * row))] for e in eighths)))
        lines.append(("", self.ends[0] + self.ends[1].rjust(max(width - len(self.ends[0]), len(self.ends[1]) + 1))))
        if self.marker is not None:
            lines.insert(-1, ("", " " * min(width - 1, int(self.marker * width)) + "▲ threshold"))
        return lines


@dataclass(frozen=True)
class Plot:
    """Points with y from 0 to 1. Drawn in HTML only."""

    title: str
    axes: tuple[str, str]
    series: dict[str, list[tuple[float, float]]]
    joined: bool = True  # lines with x from 0 to 1, or else dots on a logarithmic x axis
    labels: Sequence[str] = ()  # of the dots


@dataclass(frozen=True)
class Gallery:
    """Paths and captions. Drawn in HTML only."""

    title: str
    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class HeatMap:
    """An image, and the same under a translucent overlay. Drawn in HTML only."""

    title: str
    path: str
    overlay: "Image"


Block = Text | Table | Matrix | Bars | Plot | Gallery | HeatMap


def printable(text: str) -> str:
    """Show control characters instead of obeying them."""
    return CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def limited(
    title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], limit: int = 20, text: int = 1
) -> list[Block]:
    """A table of the first rows, which says how many it leaves out. Nothing if there are none."""
    suffix = f" (first {limit} of {len(rows):,})" if len(rows) > limit else ""
    return [Table(title + suffix, columns, rows[:limit], text)] if rows else []


def unless_pictured(blocks: list[Block]) -> list[Block]:
    return [replace(block, pictured=True) if isinstance(block, Table) else block for block in blocks]


def unreadable_files(unreadable: dict[str, str], limit: int = 50) -> list[Block]:
    return limited(f"Unreadable files: {len(unreadable)}", ["file", "cause"], list(unreadable.items()), limit, text=2)
