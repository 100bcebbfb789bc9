"""The curriculum's 22 image operations, over the ranges that its authors published."""

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

Operation = Callable[[Image.Image, float, int], Image.Image]  # image, strength from 0 to 1, random sign


def _affine(position: int, reach: float) -> Operation:
    def apply(image: Image.Image, strength: float, sign: int) -> Image.Image:
        matrix = [1.0, 0, 0, 0, 1, 0]
        matrix[position] = sign * strength * reach
        return image.transform(image.size, Image.Transform.AFFINE, matrix)

    return apply


def _enhance(kind: Any) -> Operation:
    return lambda image, strength, sign: kind(image).enhance(0.1 + 1.8 * strength)


def _fixed(change: Callable[..., Image.Image], *arguments: object) -> Operation:
    return lambda image, strength, sign: change(image, *arguments)


def _enlarge(image: Image.Image, strength: float, sign: int) -> Image.Image:
    margin = image.width * (1 - 1 / (1 + strength / 2)) / 2
    return image.resize(image.size, box=(margin, margin, image.width - margin, image.height - margin))


def _solarize_add(image: Image.Image, strength: float, sign: int) -> Image.Image:
    return ImageOps.solarize(image.point(lambda value: min(255, value + int(110 * strength))))


OPERATIONS: list[Operation] = [
    *(_fixed(change) for change in (ImageOps.flip, ImageOps.mirror, ImageOps.autocontrast, ImageOps.equalize)),
    _fixed(ImageOps.invert),
    *(_fixed(Image.Image.filter, kind) for kind in (ImageFilter.EDGE_ENHANCE, ImageFilter.DETAIL, ImageFilter.SMOOTH)),
    lambda image, strength, sign: image.filter(ImageFilter.GaussianBlur(2 * strength)),
    _enlarge,
    lambda image, strength, sign: image.rotate(sign * 30 * strength),
    *(_affine(position, reach) for position, reach in ((1, 0.3), (3, 0.3), (2, 100), (5, 100))),
    lambda image, strength, sign: ImageOps.posterize(image, max(1, int(4 * strength))),
    lambda image, strength, sign: ImageOps.solarize(image, int(256 * strength)),
    _solarize_add,
    *map(_enhance, (ImageEnhance.Color, ImageEnhance.Contrast, ImageEnhance.Brightness, ImageEnhance.Sharpness)),
]


def distort(image: Image.Image, level: int, rng: np.random.Generator) -> Image.Image:
    """`level` operations in a row, each at strength level/30."""
    for choice in rng.integers(len(OPERATIONS), size=level):
        image = OPERATIONS[choice](image, level / 30, 1 if rng.random() < 0.5 else -1)
    return image
