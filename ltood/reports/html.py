"""A report as one self-contained page."""

import base64
import io
import math
import os
from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import NamedTuple

import jinja2
from PIL import Image

from ltood.data.images import read_image
from ltood.errors import UnreadableImage
from ltood.reports.blocks import Block, Gallery, HeatMap, Plot, Table, printable
from ltood.system.streams import threaded_map

THUMBNAIL_SIDE = 128
MAX_PICTURES = 900  # at under 16 kB each even for noise, a page stays below 20 MB
LARGEST_SIDE = 512  # fewer pictures are kept larger, to be enlarged on a click
MOST_LABELS = 24
Box = tuple[float, float, float]  # a line of text: left, right and baseline


def to_html(title: str, blocks: Sequence[Block]) -> str:
    wanted = [block.path for block in blocks if isinstance(block, HeatMap)]
    wanted += [path for block in blocks if isinstance(block, Gallery) for path, _ in block.items]
    paths = list(dict.fromkeys(wanted))[:MAX_PICTURES]
    side = min(LARGEST_SIDE, int(THUMBNAIL_SIDE * math.sqrt(max(1, MAX_PICTURES / max(1, len(wanted))))))
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string((files("ltood.reports") / "page.html.jinja").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        blocks=[(type(one).__name__, one) for one in blocks if not (isinstance(one, Table) and one.pictured)],
        pictures=dict(zip(paths, threaded_map(partial(_thumbnail, side=side), paths, 4))),
        embedded=_embedded,
        file_name=os.path.basename,
        dots=_dots,
        log10=math.log10,
    )


def _thumbnail(path: str, side: int) -> str | None:
    try:
        image = read_image(path, side).image
    except UnreadableImage:
        return None
    image.thumbnail((side, side))
    image.info.clear()
    return _embedded(image, "jpeg")


def _embedded(image: Image.Image, kind: str) -> str:
    image.save(content := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


class Dot(NamedTuple):
    x: float
    y: float
    name: str
    anchor: str | None  # of its label; None where there is no room for one
    level: float  # the label's y


def _dots(plot: Plot, decades: int) -> list[Dot]:
    """In the chart's units. The lowest are labelled first, on whichever side is free."""
    points = [(55 + 440 * math.log10(x) / decades, 240 - 230 * y) for part in plot.series.values() for x, y in part]
    dots, taken = [], list[Box]()
    for (x, y), name in sorted(zip(points, plot.labels), key=lambda item: -item[0][1]):
        width = 6 + 5.6 * len(name)
        places = [(left, left + width, y + drop) for drop in (0, -9, 9) for left in (x, x - width)]
        box = next((box for box in places if len(taken) < MOST_LABELS and _is_free(box, taken, points)), None)
        taken += [box] if box else []
        anchor, level = ("start" if box[0] == x else "end", box[2]) if box else (None, y)
        dots.append(Dot(round(x, 1), round(y, 1), name, anchor, round(level, 1)))
    return dots


def _is_free(box: Box, taken: list[Box], points: list[tuple[float, float]]) -> bool:
    left, right, y = box
    covers_a_dot = any(left + 4 < x < right - 4 and abs(y - level) < 6 for x, level in points)
    overlaps = any(left < end and start < right and abs(y - level) < 11 for start, end, level in taken)
    return left >= 55 and right <= 520 and not covers_a_dot and not overlaps
