"""Eight bits from a guess at each image's depth: for alpha channels, and for models of formats 1 and 2."""

import numpy as np

from ltood.errors import UnreadableImage

SENSOR_BITS = (8, 10, 12, 14, 16)


def by_guessed_depth(samples: np.ndarray) -> np.ndarray:
    """Scale, never clip. Files rarely say how much of their range is used, so the values decide."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype.kind == "f" and not (finite := np.isfinite(samples)).all():
        if not finite.any():
            raise UnreadableImage("it holds no finite value")
        low, high = samples[finite].min(), samples[finite].max()
        samples = np.nan_to_num(samples, nan=low, neginf=low, posinf=high)
    black, high = min(float(samples.min()), 0.0), float(samples.max())
    white = high if black < 0 else _white_level(samples, high)
    scaled = (samples.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return scaled.round().astype(np.uint8)


def _white_level(samples: np.ndarray, high: float) -> float:
    if high <= 1:  # a mask, or floats on the unit range unless that would leave them black
        return 1.0 if high > 1 / 32 else high
    if high <= 32:  # black on any larger scale
        return high
    if samples.dtype.kind == "f" and (samples % 1).any():
        return max(high, 255.0)
    if high > 255:
        for step in (0x01010101, 0x101, 0x100):  # eight bits widened to the full range, however dark
            if step <= high <= 255 * step and not (samples % step).any():
                return 255.0 * step
    bits = int(high).bit_length()
    return 2.0 ** next((depth for depth in SENSOR_BITS if depth >= bits), bits) - 1
