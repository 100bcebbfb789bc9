"""Samples of any numeric type, scaled to eight bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ltood.data.guessed_depth import SENSOR_BITS
from ltood.errors import UnreadableImage

NO_DATA_BELOW = -999
FULL_SCALES = (1.0, *(2.0**bits - 1 for bits in (*SENSOR_BITS, 32)))
EIGHT_BIT_STEPS = {"float": (1 / 255, 1, 0x101), "integer": (0x01010101, 0x101, 0x100)}
FEWEST_LEVELS = 8  # with fewer, a common step may be chance


class Scale(NamedTuple):
    """The sample values that become 0 and 255."""

    kind: str  # integer or float
    black: float
    white: float

    def suits(self, levels: "Levels") -> bool:
        """Any dimmer image does, but not one with another offset, depth or unit."""
        span = self.white - self.black
        other_unit = self.kind == "float" and self.white > 32 and self.black <= 0 <= levels.low < levels.high <= 1
        inside = self.black - span <= levels.low <= self.white and levels.high <= self.white + span
        return levels.kind == self.kind and inside and not other_unit


class Levels(NamedTuple):
    """An image's range, without stuck pixels and no-data values."""

    kind: str
    low: float
    high: float
    white: float | None = None  # if it is plainly an 8-bit picture in a wider type

    def own_scale(self) -> Scale:
        """From the darkest to the brightest, or the sensor's range if the image all but fills that."""
        if self.white:
            return Scale(self.kind, 0.0, self.white)
        black = 0.0 if 0 <= self.low < self.high / 3 or 0 <= self.low == self.high else self.low
        full = next((full for full in FULL_SCALES if full >= self.high), self.high)
        fills = black == 0 and (self.high > 0.75 * full or self.low == self.high)
        return Scale(self.kind, black, full if fills else self.high if self.high > black else black + 1)


def to_eight_bits(samples: np.ndarray, scales: Sequence[Scale] = ()) -> np.ndarray:
    """By the first of a model's `scales` that suits the image, or else by its own range."""
    if samples.dtype == np.uint8:
        return samples
    if samples.dtype == bool:
        return samples * np.uint8(255)
    values = _measured(samples)
    levels = _levels(values, samples.dtype)
    _, black, white = next((scale for scale in scales if scale.suits(levels)), None) or levels.own_scale()
    np.clip(values, black, white, out=values)
    values -= black
    values *= 255 / (white - black)
    return np.nan_to_num(values, copy=False).round().astype(np.uint8)


def levels_of(samples: np.ndarray) -> Levels | None:
    """None for samples that need no scale."""
    return None if samples.dtype in (np.uint8, bool) else _levels(_measured(samples), samples.dtype)


def _measured(samples: np.ndarray) -> np.ndarray:
    """A copy in floats, with NaN where nothing was measured."""
    values = samples.astype(np.result_type(samples.dtype, np.float32))
    values[~(np.abs(values) < 1e30)] = np.nan
    low, high = _extremes(values)
    if np.isnan(low):
        raise UnreadableImage("it holds no finite value")
    # A no-data value lies far from all others: -9999 over any area, 0 around a picture, a type's maximum in spots.
    top = samples.dtype.kind in "iu" and high == np.iinfo(samples.dtype).max
    for value, most, distance in ((high, 0.01 * top, 4), (low, 1 if low <= NO_DATA_BELOW else 0.5 * (low == 0), 1)):
        if most and (marked := values == value).mean() <= most:
            values[marked] = np.nan
            least, greatest = _extremes(values)
            if not max(least - value, value - greatest) > (distance if value else 8) * (greatest - least) > 0:
                values[marked] = value
            elif top and value == high:
                values[marked] = greatest
    return values


def _levels(values: np.ndarray, dtype: np.dtype) -> Levels:
    kind = "float" if dtype.kind == "f" else "integer"
    low, high = _range_of_patches(values)
    # Single pixels count too, unless they lie far outside that range.
    near = (values >= low - (high - low) / 2) & (values <= high + (high - low) / 2)
    low, high = _extremes(np.where(near, values, np.nan) if high > low else values)
    sample = values.ravel()[:: values.size // 4099 + 1]
    sample = sample[(sample >= low) & (sample <= high)].astype(float)
    white = None
    if low >= 0 and len(np.unique(sample)) >= FEWEST_LEVELS:
        steps = EIGHT_BIT_STEPS[kind] + (1,) * (dtype.itemsize > 2)  # NumPy's default types often hold bytes
        for step in (step for step in steps if step <= high <= 255.001 * step and (step != 1 or high > 32)):
            if np.abs(sample / step - (sample / step).round()).max() < 1e-3:
                white = white or 255.0 * step
        if kind == "float" and not white:
            white = next((full for full in FULL_SCALES[:2] if high <= full < 4 * (high - low)), None)
    return Levels(kind, low, high, white)


def _range_of_patches(values: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest level that a whole patch of 2 x 2 pixels reaches."""
    if min(values.shape[:2]) < 4:
        return _extremes(values)
    darkest, brightest = (
        pick(rows[:, 1:], rows[:, :-1]) for pick in (np.maximum, np.minimum) for rows in [pick(values[1:], values[:-1])]
    )
    return _extremes(darkest)[0], _extremes(brightest)[1]


def _extremes(values: np.ndarray) -> tuple[float, float]:
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
