"""Process-wide settings of the image libraries. Each is changed only while an image needs it, and then put back."""

import logging
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from PIL import Image, PngImagePlugin

from ltood.errors import UnreadableImage

MAX_PIXELS = 450_000_000
HUGE = 60_000_000  # pixels
RAW_FILE = "a camera raw file, whose preview may be another picture; export it as JPEG or TIFF"
LOGGERS = ("imagecodecs", "tifffile", "PIL")
IGNORED = ("ignore", None, Warning, re.compile(rf"({'|'.join(LOGGERS)})\b"), 0)

_one_huge_image = threading.RLock()  # also bounds memory


@contextmanager
def lifted_limits() -> Iterator[None]:
    """Pillow's limits on pixels and on a PNG's metadata are lower than real cameras and editors go."""
    with _one_huge_image:
        before = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS = before[0] and max(before[0], MAX_PIXELS)
        PngImagePlugin.MAX_TEXT_CHUNK = max(before[1], PngImagePlugin.MAX_TEXT_MEMORY)
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = before


def room_for(width: int, height: int, image_format: str | None = None) -> AbstractContextManager[Any]:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"{width} x {height} is larger than the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise UnreadableImage("it has no pixels")
    usual = min(HUGE, Image.MAX_IMAGE_PIXELS or HUGE) // (2 if image_format == "AVIF" else 1)  # Pillow halves it there
    return lifted_limits() if width * height > usual else nullcontext()


class _Quiet:
    """While any thread is inside, the decoders' warnings are not printed. A program's log handlers still get them."""

    def __init__(self) -> None:
        self.lock, self.inside, self.handler = threading.Lock(), 0, logging.NullHandler()

    def __enter__(self) -> None:
        with self.lock:
            self.inside += 1
            if self.inside == 1:
                warnings.filters.insert(0, IGNORED)  # type: ignore[attr-defined]  # catch_warnings is not for threads
                for name in LOGGERS:
                    logging.getLogger(name).addHandler(self.handler)

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                with suppress(ValueError):
                    warnings.filters.remove(IGNORED)  # type: ignore[attr-defined]
                for name in LOGGERS:
                    logging.getLogger(name).removeHandler(self.handler)


quiet = _Quiet()
