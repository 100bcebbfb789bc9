"""A report as one self-contained page."""

import base64
import io
import math
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from ltood.data.images import read_image
from ltood.errors import UnreadableImage
from ltood.reports.blocks import Block, Gallery, printable
from ltood.system.streams import threaded_map

THUMBNAIL_SIDE = 128
MAX_PICTURES = 900  # at under 16 kB each even for noise, a page stays below 20 MB


def to_html(title: str, blocks: Sequence[Block]) -> str:
    wanted = dict.fromkeys(path for block in blocks if isinstance(block, Gallery) for path, _ in block.items)
    paths = list(wanted)[:MAX_PICTURES]
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    template = environment.from_string((files("ltood.reports") / "page.html.jinja").read_text(encoding="utf-8"))
    return template.render(
        title=title,
        blocks=[(type(block).__name__, block) for block in blocks],
        pictures=dict(zip(paths, threaded_map(_thumbnail, paths, 4))),
        log10=math.log10,
    )


def _thumbnail(path: str) -> str | None:
    try:
        image = read_image(path, THUMBNAIL_SIDE).image
    except UnreadableImage:
        return None
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.info.clear()
    image.save(content := io.BytesIO(), "JPEG", quality=75)
    return base64.b64encode(content.getvalue()).decode()
