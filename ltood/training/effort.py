"""How much `auto` tunes, and at what size. Effort is counted in steps, so it is the same on every CPU."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ltood.config import Config
from ltood.data.images import read_image
from ltood.errors import UnreadableImage
from ltood.system.device import Hardware

USUAL_SIDE = 112  # the size for which `tuning_steps` is stated
PATCHES_BY_SIDE = {48: 5, np.inf: 8}  # for images up to so many pixels, the patches along the input's side
DETAIL_FROM = 320  # images this large may hide small details
GPU_FACTOR = 8
FEWEST_STEPS, MOST_SIGHTS = 100, 30  # of an average image
STEP_COST = 3.2  # training on an image, against embedding it


def usual_side(paths: Sequence[str]) -> float:
    """The longer side that three quarters of the images stay within."""
    sides = [0]
    for path in paths[:: len(paths) // 60 + 1]:
        with suppress(UnreadableImage):
            sides.append(max(read_image(path, DETAIL_FROM).image.size))
    return float(np.quantile(sides, 0.75))


def input_size(side: float, patch: int, hardware: Hardware, detailed: bool) -> int:
    patches = next(count for limit, count in PATCHES_BY_SIDE.items() if side <= limit)
    if hardware.gpu:
        return patch * (16 if side > 1.5 * USUAL_SIDE else 8)
    return patch * (12 if detailed else patches)


def batch_size(hardware: Hardware) -> int:
    return 64 if hardware.gpu else 32


def steps_for(config: Config, size: int, images: int, hardware: Hardware) -> int:
    if "tuning_steps" not in config.search:
        return config.tuning_steps
    effort = np.interp(images, (3000, 12_000), (1, 1.75)) * (GPU_FACTOR if hardware.gpu else 1)
    affordable = config.tuning_steps * effort / relative_cost(size)
    return round(max(min(affordable, MOST_SIGHTS * images / batch_size(hardware)), FEWEST_STEPS))


def relative_cost(size: int) -> float:
    """Against the usual size. A part of a step's work does not shrink with the image."""
    return 0.15 + 0.85 * (size / USUAL_SIDE) ** 2


def costs(config: Config, size: int, steps: tuple[int, int], images: int, hardware: Hardware) -> dict[str, float]:
    """Each long task's work, in images embedded at `config.image_size`."""
    per_image = relative_cost(size) / relative_cost(config.image_size)
    per_step = per_image * batch_size(hardware) * STEP_COST * (1.5 if hardware.int8_pays else 1)
    fits = {"Stage 1": 130.0} | {f"Fold {k + 1} of {config.folds}": 130.0 for k in range(config.folds)}
    tuning = {
        "Trial tuning": steps[0] * per_step,
        "Tuning": steps[1] * per_step,
        "Embedding images": images * per_image,
    }
    return {"Reading images": images, **fits, **(tuning if sum(steps) else {})}
