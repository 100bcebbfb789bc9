"""From a picture of any shape to the square that a backbone takes, and its test-time views."""

import numpy as np
from PIL import Image

from ltood.data.decoders import room_for

RULES = {
    "squash": "Resize to size x size with Pillow's bicubic filter.",
    "pad": (
        "Resize with Pillow's bicubic filter so that the longer side is size, rounding the shorter side. "
        "Centre it on a size x size square, rounding the offset down. Fill the rest, per channel, with the rounded "
        "mean of the middle half of the sorted values of the resized image's four edges."
    ),
}
# Left, top and side, as shares of the picture: all of it, two central crops and four corners.
CROPS = [(0, 0, 1), (0.1, 0.1, 0.8), (0.2, 0.2, 0.6), (0, 0, 0.6), (0.4, 0, 0.6), (0, 0.4, 0.6), (0.4, 0.4, 0.6)]
VIEW_COUNTS = (1, 2, 2 * len(CROPS))


def to_square(image: Image.Image, size: int, rule: str) -> np.ndarray:
    """Pixels as height x width x 3 bytes, by one of `RULES`."""
    sides = [size if rule == "squash" else max(1, round(side * size / max(image.size))) for side in image.size]
    width, height = sides
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    if width == height:
        return pixels
    edges = np.sort(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), axis=0)
    square = np.empty((size, size, 3), np.uint8)
    square[:] = edges[len(edges) // 4 : -(len(edges) // 4)].mean(0).round()
    top, left = (size - height) // 2, (size - width) // 2
    square[top : top + height, left : left + width] = pixels
    return square


def to_views(image: Image.Image, size: int, rule: str, count: int) -> list[np.ndarray]:
    """The plain view first, then the other crops, then their mirrors."""
    views = [to_square(_crop(image, *crop), size, rule) for crop in CROPS[: max(1, count // 2)]]
    return views if count == 1 else views + [view[:, ::-1] for view in views]


def _crop(image: Image.Image, left: float, top: float, side: float) -> Image.Image:
    if side == 1:
        return image
    x, y = int(left * image.width), int(top * image.height)
    with room_for(*image.size):  # Pillow checks its pixel limit here too
        return image.crop((x, y, x + max(1, round(side * image.width)), y + max(1, round(side * image.height))))
