"""Learning from the training images which sample values are black and white."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ltood import events
from ltood.data.depth import Levels, Scale
from ltood.data.images import Decoding, read_levels
from ltood.data.labelled import Example
from ltood.system.streams import threaded_map

IMAGES_PER_CLASS = 64
ALWAYS_EIGHT_BITS = (".jpg", ".jpeg", ".webp", ".bmp", ".gif", ".avif", ".heic", ".heif")
# Two depths or units leave a gap in the images' peaks. So do a dim and a bright class, but they do not reach across it.
GAP, UNBRIDGEABLE_GAP = 3.0, 128.0
STRAY_SHARE = 0.1  # of a class's images may lie outside the scale

Measured = list[tuple[str, Levels]]  # with each image's label


def learn_decoding(examples: Sequence[Example]) -> Decoding:
    """One scale for each kind of sample in the set, so that brightness means the same in every image."""
    by_class = defaultdict(list)
    for example in examples:
        if not example.path.lower().endswith(ALWAYS_EIGHT_BITS):
            by_class[example.label].append(example)
    sample = [one for found in by_class.values() for one in found[:: (len(found) - 1) // IMAGES_PER_CLASS + 1]]
    by_kind: dict[str, Measured] = defaultdict(list)
    for one, levels in zip(sample, threaded_map(read_levels, [one.path for one in sample], os.cpu_count() or 1)):
        if levels:
            by_kind[levels.kind].append((one.label, levels))
    scales = tuple(_scale_for(part) for kind in sorted(by_kind) for part in _by_depth(by_kind[kind]))
    for scale in scales:
        events.note(f"Deep {scale.kind} images: {scale.black:g} is black and {scale.white:g} is white.")
    return Decoding(scales)


def _by_depth(images: Measured) -> Iterator[Measured]:
    """The dimmest depth first."""
    images, start = sorted(images, key=lambda image: image[1].high), 0
    for cut, ((_, dimmer), (_, brighter)) in enumerate(pairwise(images), 1):
        if dimmer.high > max(0, dimmer.low) and brighter.high >= GAP * dimmer.high:
            across = {label for label, _ in images[start:cut]} & {label for label, _ in images[cut:]}
            if len(across) > 1 or brighter.high >= UNBRIDGEABLE_GAP * dimmer.high:
                yield images[start:cut]
                start = cut
    yield images[start:]


def _scale_for(images: Measured) -> Scale:
    by_class = defaultdict(list)
    for label, levels in images:
        by_class[label].append(levels)
    low = min(np.quantile([one.low for one in found], STRAY_SHARE, method="nearest") for found in by_class.values())
    high = max(np.quantile([one.high for one in found], 1 - STRAY_SHARE, method="lower") for found in by_class.values())
    whites = {levels.white for _, levels in images}
    white = whites.pop() if len(whites) == 1 else None
    return Levels(images[0][1].kind, float(low), float(max(low, high)), white).own_scale()
