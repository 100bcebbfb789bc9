"""The one decoding path: a file, a PIL image or an array becomes upright RGB pixels."""

import hashlib
import io
import logging
import os
import threading
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, UnidentifiedImageError

from ltood.data.depth import to_eight_bits
from ltood.errors import UnreadableImage, first_line

Source = str | os.PathLike[str] | Image.Image | np.ndarray

MAX_PIXELS = 450_000_000
DRAFT_MARGIN = 1.5  # a JPEG is decoded at no less than this multiple of the size wanted
ORIENTATION_TAG = 0x0112
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

pillow_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is global, and lower than real cameras go
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
for _decoder in ("imagecodecs", "tifffile", "PIL"):  # with no handler, their warnings would be printed
    logging.getLogger(_decoder).addHandler(logging.NullHandler())
_one_huge_image = threading.Lock()


class Picture(NamedTuple):
    image: Image.Image
    note: str = ""


def read_image(source: Source, size: int | None = None) -> Picture:
    """Decode `source`. Given the `size` it will be shrunk to, a large JPEG is decoded at a fraction of its own."""
    try:
        if isinstance(source, Image.Image):
            with _room_for(*source.size):
                return Picture(_from_pillow(source))
        if isinstance(source, np.ndarray):
            return Picture(_from_array(source))
        with _open(source) as file:
            return _from_file(file, size)
    except UnreadableImage:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a supported format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"larger than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise nearly every type on damaged input
        raise UnreadableImage(getattr(error, "strerror", None) or f"cannot decode: {first_line(error)}") from error


def file_digest(path: str) -> bytes:
    try:
        with _open(path) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UnreadableImage(error.strerror) from error


def _open(path: str | os.PathLike[str]) -> io.BufferedReader:
    """Open a regular file. A pipe named like an image would block for ever."""
    if not Path(path).is_file():
        raise UnreadableImage(
            "a folder that cannot be read, or not a regular file" if os.path.exists(path) else "no such file"
        )
    return open(path, "rb")


def _room_for(width: int, height: int) -> AbstractContextManager[Any]:
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"{width} x {height} is larger than the limit of {MAX_PIXELS:,} pixels")
    if width * height == 0:
        raise UnreadableImage("it has no pixels")
    return _one_huge_image if width * height > 60_000_000 else nullcontext()


def _from_file(file: BinaryIO, size: int | None) -> Picture:
    start = file.read(26)
    file.seek(0)
    if not start:
        raise UnreadableImage("the file is empty")
    if start[:4] in TIFF_MAGIC:
        return _from_tiff(file)
    image = Image.open(file, formats=FORMATS)
    with _room_for(*image.size):
        if (samples := _deep_colour(image, file, start)) is not None:
            return Picture(_upright(_from_array(samples), image.getexif().get(ORIENTATION_TAG)))
        if size:
            image.draft(None, (int(size * DRAFT_MARGIN),) * 2)
        return Picture(_from_pillow(image))


def _deep_colour(image: Any, file: BinaryIO, start: bytes) -> np.ndarray | None:
    """Samples of a colour file with over eight bits. Pillow keeps their top byte, which blackens 12-bit data."""
    if image.mode not in ("RGB", "RGBA", "LA"):
        return None
    if image.format == "PPM" and image.tile[0].codec_name == "ppm" and image.tile[0].args[-1] == 65535:
        file.seek(image.tile[0].offset)
        return np.frombuffer(file.read(), ">u2", image.height * image.width * 3).reshape(image.height, -1, 3)
    if image.format == "JPEG2000" or (image.format == "PNG" and start[24] == 16):
        import imagecodecs

        file.seek(0)
        return (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.jpeg2k_decode)(file.read())
    return None


def _from_tiff(file: BinaryIO) -> Picture:
    import tifffile
    from tifffile import PHOTOMETRIC

    with tifffile.TiffFile(file) as tiff:
        if not tiff.pages:
            raise UnreadableImage("the TIFF is truncated: it has no first page")
        page = tiff.pages.first
        grey = page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        alphas = min(1, sum(extra != tifffile.EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples))
        understood = (4,) if page.photometric == PHOTOMETRIC.SEPARATED else (1, 3)
        if page.samplesperpixel - alphas not in understood:
            raise UnreadableImage(f"the TIFF has {page.samplesperpixel} channels; export it as grey or RGB")
        if page.imagedepth > 1:
            raise UnreadableImage(f"the TIFF is a volume of {page.imagedepth} slices; export one slice")
        note = f"used the first of {len(tiff.pages)} pages" if len(tiff.pages) > 1 else ""
        with _room_for(page.imagewidth, page.imagelength):
            if (grey or page.photometric == PHOTOMETRIC.RGB) and (page.bitspersample > 8 or not _pillow_reads(page)):
                samples = page.asarray(maxworkers=1)
                if page.axes.startswith("S"):
                    samples = np.moveaxis(samples, 0, -1)
                if page.photometric == PHOTOMETRIC.MINISWHITE and samples.ndim == 2:
                    samples = 255 - to_eight_bits(samples)
                image = _from_array(samples, premultiplied=tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples)
                return Picture(_upright(image, page.tags.valueof(ORIENTATION_TAG)), note)
            file.seek(0)
            return Picture(_from_pillow(Image.open(file, formats=["TIFF"])), note)


def _pillow_reads(page: Any) -> bool:
    """False for signed bytes, and for three channels that the file does not call RGB."""
    return bool(page.sampleformat == 1 and (page.samplesperpixel < 3 or page.photometric == 2))


def _from_array(samples: np.ndarray, premultiplied: bool = False) -> Image.Image:
    if samples.ndim not in (2, 3) or (samples.ndim == 3 and not 1 <= samples.shape[2] <= 4):
        raise UnreadableImage(f"an array of shape {samples.shape} is not height x width, with up to 4 channels last")
    _room_for(samples.shape[1], samples.shape[0])
    samples = np.atleast_3d(samples)
    if samples.shape[2] in (1, 3):
        colour = to_eight_bits(samples)
        return Image.fromarray(colour[..., 0] if samples.shape[2] == 1 else colour).convert("RGB")
    layers = np.dstack([to_eight_bits(samples[..., :-1]), to_eight_bits(samples[..., -1])])
    image = Image.fromarray(layers)
    if premultiplied:
        image = Image.frombytes(image.mode[:-1] + "a", image.size, layers.tobytes()).convert(image.mode)
    return _from_pillow(image)


def _from_pillow(image: Image.Image) -> Image.Image:
    image.load()
    orientation = image.getexif().get(ORIENTATION_TAG)  # after loading: some formats turn themselves upright
    if image.mode.startswith(("I", "F")):
        image = _from_array(np.asarray(image))
    elif image.mode == "CMYK" and (profile := image.info.get("icc_profile")) and profile[16:20] == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _upright(image if image.mode == "RGB" else image.convert("RGB"), orientation)


def _upright(image: Image.Image, orientation: Any) -> Image.Image:
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image
