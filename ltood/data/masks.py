"""Finding segmentation masks that lie among the photos of a class."""

import os
import random
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from PIL import Image, ImageChops

from ltood import events
from ltood.data.images import read_image
from ltood.errors import LtoodError, UnreadableImage

MASK_WORD = re.compile(r"mask|seg|label|annot|truth|(?<![a-z])gt(?![a-z])", re.IGNORECASE)
# A photo's name with a word after it or before it.
AFFIXED = (
    re.compile(r"(?P<photo>.+)(?P<word>[ _.-][^\W\d_]+[_-]?\d*)"),
    re.compile(r"(?P<word>[^\W\d_]+[_-])(?P<photo>.+)"),
)
MOST_PAIRS = 200  # that are decoded
FLAT_VALUES = 16
SIDE = 128


def check_no_masks(labelled_paths: Iterable[tuple[str, str]]) -> None:
    """A mask is named after a photo of its class, has that photo's shape, and holds a few flat values."""
    by_stem = defaultdict(list)
    for label, path in labelled_paths:
        by_stem[label, os.path.splitext(os.path.basename(path))[0]].append(path)
    pairs = [pair for (label, stem), paths in by_stem.items() for pair in _pairs(label, stem, paths, by_stem)]
    pairs = [pair for pair in pairs if MASK_WORD.search(pair[2]) or not pair[0].lower().endswith((".jpg", ".jpeg"))]
    sample = sorted(random.Random(0).sample(pairs, min(len(pairs), MOST_PAIRS)))
    if not (found := [(mask, photo, glob) for mask, photo, glob in sample if _is_mask_of(mask, photo, glob)]):
        return
    mask, photo, _ = found[0]
    globs = list(dict.fromkeys(glob for _, _, glob in found))[:3]
    advice = f"{' '.join(f'--exclude {shlex.quote(glob)}' for glob in globs)}, or move the masks away"
    if len(found) > 1:
        raise LtoodError(f"segmentation masks would be taken for photos, such as {mask} beside {photo}; add {advice}")
    events.warn(f"{mask} looks like a segmentation mask of {photo}. If it is, add {advice}.")


def _pairs(
    label: str, stem: str, paths: Sequence[str], by_stem: dict[tuple[str, str], list[str]]
) -> Iterator[tuple[str, str, str]]:
    """Files that are named like a mask, each with its photo and a pattern that excludes it."""
    names = {stem: "*"} if len(paths) > 1 else {}
    for match in filter(None, (pattern.fullmatch(stem) for pattern in AFFIXED)):
        if (label, match["photo"]) in by_stem:
            names[match["photo"]] = f"*{match['word']}" if match.start("word") else f"{match['word']}*"
    for name, glob in names.items():
        beside = defaultdict(list)
        for photo in by_stem[label, name]:
            beside[os.path.dirname(photo)].append(photo)
        for path in paths:
            file = PurePath(path)
            if photos := [photo for photo in beside.get(os.path.dirname(path), []) if photo != path]:
                yield path, photos[0], glob + file.suffix
            elif MASK_WORD.search(file.parent.name) and (
                photos := [one for one in by_stem[label, name] if one != path]
            ):
                yield path, photos[0], f"{file.parent.name}/*"


def _is_mask_of(mask_path: str, photo_path: str, glob: str) -> bool:
    try:
        mask = _grey(mask_path)
        counts = sorted(filter(None, mask.histogram()), reverse=True)
        # JPEG compression blurs a mask's edges, so where the name says mask, most of it being flat is enough.
        if sum(counts[:FLAT_VALUES]) < sum(counts) * (0.9 if MASK_WORD.search(glob) else 1):
            return False
        photo = _grey(photo_path)
    except UnreadableImage:
        return False
    if abs(mask.height - photo.height) > 2 or sum(map(bool, photo.histogram())) <= FLAT_VALUES:
        return False
    difference = ImageChops.difference(mask, photo.resize(mask.size)).histogram()
    return sum(difference[64:]) > 0.002 * sum(difference)  # or else it is one drawing, saved twice


def _grey(path: str) -> Image.Image:
    image = read_image(path, 4 * SIDE).image.convert("L")
    return image.resize((SIDE, max(1, min(8 * SIDE, SIDE * image.height // image.width))), Image.Resampling.NEAREST)
