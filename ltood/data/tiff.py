"""The samples of a TIFF's main picture, by the axes that the file states."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ltood.data.decoders import RAW_FILE
from ltood.errors import UnreadableImage

DNG_VERSION_TAG = 50706
GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
PILLOW_COMPRESSIONS = {
    COMPRESSION[name]
    for name in (
        "NONE",
        "CCITTRLE",
        "CCITT_T4",
        "CCITT_T6",
        "LZW",
        "OJPEG",
        "JPEG",
        "ADOBE_DEFLATE",
        "DEFLATE",
        "PACKBITS",
    )
}


@dataclass(frozen=True)
class TiffPicture:
    page: Any
    is_first: bool
    note: str = ""
    composite: Any = None  # the series, if the channels lie on pages of their own

    @classmethod
    def of(cls, tiff: Any, join_channels: bool) -> "TiffPicture":
        if not tiff.pages:
            raise UnreadableImage("the TIFF is truncated: it has no first page")
        page, is_first = _main_page(tiff)
        alphas = min(1, sum(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples))
        if page.samplesperpixel - alphas not in ((4,) if page.photometric == PHOTOMETRIC.SEPARATED else (1, 3)):
            raise _too_many_channels(page.samplesperpixel)
        if page.imagedepth > 1:
            raise UnreadableImage(f"the TIFF is a volume of {page.imagedepth} slices; export one slice")
        if not is_first:
            return cls(page, is_first)
        if join_channels and page.samplesperpixel == 1 and (tiff.is_imagej or tiff.is_ome or tiff.is_shaped):
            series = tiff.series[0]
            if (channels := _channels(series)) > 3:
                raise _too_many_channels(channels)
            if channels > 1:
                planes = series.size // page.size // channels
                return cls(page, is_first, f"used the first of {planes} planes" if planes > 1 else "", series)
        return cls(page, is_first, f"used the first of {len(tiff.pages)} pages" if len(tiff.pages) > 1 else "")

    @property
    def suits_pillow(self) -> bool:
        """Not deep or signed samples, a rare compression, or three channels that the file does not call RGB."""
        page = self.page
        if self.composite is not None or not self.is_first or page.compression not in PILLOW_COMPRESSIONS:
            return False
        plain = page.sampleformat == 1 and (page.samplesperpixel < 3 or page.photometric == PHOTOMETRIC.RGB)
        return page.photometric not in (*GREY, PHOTOMETRIC.RGB) or (page.bitspersample <= 8 and plain)

    def samples(self) -> np.ndarray:
        """Height x width, with any channels last."""
        page, series = self.page, self.composite
        if series is not None:
            step = int(np.prod(series.shape[series.axes.index("C") + 1 :])) // page.size
            pages = [step * channel for channel in range(_channels(series))]
            if series.is_truncated:  # the later planes follow the first, with no pages of their own
                return np.moveaxis(series.asarray(maxworkers=1).reshape(-1, *page.shape)[pages], 0, -1)
            return np.dstack([series.asarray(key=number, maxworkers=1) for number in pages])
        samples = page.asarray(maxworkers=1)
        if page.photometric == PHOTOMETRIC.PALETTE:
            return (np.moveaxis(page.colormap[:, samples], 0, -1) >> 8).astype(np.uint8)
        if page.photometric not in (*GREY, PHOTOMETRIC.RGB) and not (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
        ):
            raise UnreadableImage(f"cannot decode {page.photometric.name} colours in this TIFF; export it as RGB")
        return np.moveaxis(samples, 0, -1) if page.axes.startswith("S") else samples


def _main_page(tiff: Any) -> tuple[Any, bool]:
    """The first page, unless that is a preview; and whether it is the first."""
    first = tiff.pages.first
    if DNG_VERSION_TAG in first.tags:
        raise UnreadableImage(RAW_FILE)
    others = [*(first.pages or ()), *(tiff.pages[1:8] if first.is_reduced else ())]
    if any(page.photometric in (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW) for page in (first, *others)):
        raise UnreadableImage(RAW_FILE)
    full = [page for page in others if first.is_reduced and not page.is_reduced]
    return (full[0], False) if full else (first, True)


def _channels(series: Any) -> int:
    return int(dict(zip(series.axes, series.shape)).get("C", 1))


def _too_many_channels(count: int) -> UnreadableImage:
    return UnreadableImage(f"the TIFF has {count} channels; export it as grey or RGB")
