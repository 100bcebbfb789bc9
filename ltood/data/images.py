"""The one decoding path: a file, its bytes, a PIL image or an array becomes upright RGB pixels."""

import hashlib
import io
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageCms, UnidentifiedImageError

from ltood.data.decoders import MAX_PIXELS, RAW_FILE, lifted_limits, quiet, room_for
from ltood.data.depth import Levels, Scale, levels_of, to_eight_bits
from ltood.data.guessed_depth import by_guessed_depth
from ltood.errors import UnreadableImage, first_line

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
FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "PPM", "JPEG2000", "AVIF")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RAW_EXTENSIONS = (".cr2", ".cr3", ".crw", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw", ".x3f")
NEARLY_WHITE = 224


class Unloadable(NamedTuple):
    """Stands for a PIL image whose pixels could not be loaded."""

    cause: str


Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Unloadable


class Decoding(NamedTuple):
    """How one model turns samples into pixels."""

    scales: tuple[Scale, ...] = ()
    as_format_2: bool = False  # each image's depth guessed, a composite's first channel, and always a white ground

    def to_json(self) -> dict[str, Any]:
        return {"scales": [scale._asdict() for scale in self.scales], "as_format_2": self.as_format_2}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Decoding":
        return cls(tuple(Scale(**scale) for scale in entry["scales"]), entry["as_format_2"])


UNLEARNED = Decoding()


class Picture(NamedTuple):
    image: Image.Image
    note: str = ""


class _Samples(NamedTuple):
    values: np.ndarray
    orientation: Any = None
    has_alpha: bool | None = None  # by default, if there are two or four channels
    premultiplied: bool = False
    inverted: bool = False

    def layers(self) -> tuple[np.ndarray, np.ndarray | None]:
        """The colour channels, and alpha."""
        shape = self.values.shape
        if len(shape) not in (2, 3) or (len(shape) == 3 and not 1 <= shape[2] <= 4):
            raise UnreadableImage(f"an array of shape {shape} is not height x width, with up to 4 channels last")
        if self.values.dtype.kind not in "buif":
            raise UnreadableImage(f"its samples are {self.values.dtype}, not real numbers")
        room_for(shape[1], shape[0])
        values = np.atleast_3d(self.values)
        alpha = values.shape[2] in (2, 4) and self.has_alpha is not False
        return (values[..., :-1], values[..., -1]) if alpha else (values, None)


Opened = tuple[Image.Image | _Samples, str]  # with a note


def read_image(source: Source, size: int | None = None, decoding: Decoding = UNLEARNED) -> Picture:
    """Decode `source`. Given the `size` it will be shrunk to, a large JPEG is decoded at a fraction of its own."""

    def decode() -> Picture:
        with _opened(source, size, decoding) as (content, note):
            if isinstance(content, _Samples):
                return Picture(_from_samples(content, decoding), note)
            return Picture(_from_pillow(content, decoding), note)

    with _naming_the_cause():
        try:
            return decode()
        except (Image.DecompressionBombError, ValueError):  # how Pillow reports its limits
            with lifted_limits():
                return decode()


def read_levels(path: str) -> Levels | None:
    """The range of a deep image. None for an 8-bit one, which is not decoded, and for an unreadable one."""
    with suppress(UnreadableImage), _naming_the_cause(), _opened(path, None, UNLEARNED) as (content, _):
        return levels_of(content.layers()[0]) if isinstance(content, _Samples) else None
    return None


def declared_pixels(content: bytes) -> int:
    """How many pixels decoding will take, by the header alone. 0 if that is unreadable."""
    with suppress(UnreadableImage), _naming_the_cause():
        if content[:4] in TIFF_MAGIC:
            import tifffile

            with tifffile.TiffFile(io.BytesIO(content), _multifile=False) as tiff:
                return min(tiff.pages.first.imagewidth * tiff.pages.first.imagelength, MAX_PIXELS)
        try:
            return min(math.prod(_header(io.BytesIO(content), content[:8]).size), MAX_PIXELS)
        except Image.DecompressionBombError:
            return MAX_PIXELS
    return 0


def snapshot(image: Image.Image) -> Image.Image | Unloadable:
    """The pixels as they are now: the owner may go on to seek, draw on or close the image."""
    try:
        with _naming_the_cause(), room_for(*image.size, image.format):
            return image.copy()
    except UnreadableImage as error:
        return Unloadable(str(error))


def file_digest(path: str) -> bytes:
    try:
        with _open(path) as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise UnreadableImage(error.strerror) from error


def own_decoder(path: str) -> str:
    """For a HEIF file, the versions of the libraries that decode it, which Pillow's does not imply."""
    with _naming_the_cause():
        with _open(path) as file:
            start = file.read(12)
        if start[4:8] != b"ftyp" or start[8:] in (b"avif", b"avis"):
            return ""
        import pillow_heif

        return f"{pillow_heif.__version__} {pillow_heif.libheif_version()}"


@contextmanager
def _naming_the_cause() -> Iterator[None]:
    try:
        with quiet:
            yield
    except UnreadableImage:
        raise
    except UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a supported format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise UnreadableImage(f"larger than the limit of {MAX_PIXELS:,} pixels") from error
    except Exception as error:  # decoders raise nearly every type on damaged input
        raise UnreadableImage(getattr(error, "strerror", None) or f"cannot decode: {first_line(error)}") from error


def _open(path: str | os.PathLike[str]) -> io.BufferedReader:
    """Open a regular file. A pipe named like an image would block for ever."""
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        raise UnreadableImage("no such file") from None
    if not stat.S_ISREG(mode):
        raise UnreadableImage("a folder that cannot be read" if stat.S_ISDIR(mode) else "not a regular file")
    return open(path, "rb")


@contextmanager
def _opened(source: Source, size: int | None, decoding: Decoding) -> Iterator[Opened]:
    if isinstance(source, Unloadable):
        raise UnreadableImage(source.cause)
    if isinstance(source, np.ndarray):
        yield _Samples(source), ""
    elif isinstance(source, Image.Image):
        with room_for(*source.size, source.format):
            yield _samples_if_deep(source), ""
    else:
        with io.BytesIO(source) if isinstance(source, bytes) else _open(source) as file:
            start = file.read(26)
            file.seek(0)
            if not start:
                raise UnreadableImage("the file is empty")
            is_tiff, name = start[:4] in TIFF_MAGIC, str(getattr(file, "name", "")).lower()
            if name.endswith(RAW_EXTENSIONS) or (is_tiff and start[8:11] == b"CR\2"):
                raise UnreadableImage(RAW_FILE)
            yield from _from_tiff(file, decoding) if is_tiff else _from_file(file, start, size)


def _header(file: BinaryIO, start: bytes) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        if start[4:8] != b"ftyp":
            raise
        from pillow_heif import HeifImageFile

        file.seek(0)
        return HeifImageFile(file)


def _from_file(file: BinaryIO, start: bytes, size: int | None) -> Iterator[Opened]:
    image = _header(file, start)
    with room_for(*image.size, image.format):
        if (samples := _deep_colour(image, file, start)) is not None:
            yield _Samples(samples, _orientation(image)), ""
            return
        if size and image.format in ("JPEG", "MPO"):  # a HEIF would give its thumbnail, which edits may not reach
            image.draft(None, (int(size * DRAFT_MARGIN),) * 2)
        yield _samples_if_deep(image), ""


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


def _from_tiff(file: BinaryIO, decoding: Decoding) -> Iterator[Opened]:
    import tifffile

    from ltood.data.tiff import TiffPicture

    with tifffile.TiffFile(file, _multifile=False) as tiff:  # one file is one image, whatever others it names
        picture = TiffPicture.of(tiff, join_channels=not decoding.as_format_2)
        page = picture.page
        with room_for(page.imagewidth, page.imagelength):
            if picture.suits_pillow:
                file.seek(0)
                yield _samples_if_deep(Image.open(file, formats=["TIFF"])), picture.note
                return
            samples = _Samples(
                picture.samples(),
                page.tags.valueof(ORIENTATION_TAG),
                has_alpha=picture.composite is None,
                premultiplied=tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
                inverted=page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and page.samplesperpixel == 1,
            )
            yield samples, picture.note


def _samples_if_deep(image: Image.Image) -> Image.Image | _Samples:
    return _Samples(np.asarray(image), _orientation(image)) if image.mode.startswith(("I", "F")) else image


def _from_samples(samples: _Samples, decoding: Decoding) -> Image.Image:
    colour, alpha = samples.layers()
    colour = by_guessed_depth(colour) if decoding.as_format_2 else to_eight_bits(colour, decoding.scales)
    layers = 255 - colour if samples.inverted else colour
    if alpha is not None:
        layers = np.dstack([layers, by_guessed_depth(alpha)])
    elif layers.shape[2] == 2:  # red and green
        layers = np.dstack([layers, np.zeros_like(layers[..., 0])])
    image = Image.fromarray(layers[..., 0] if layers.shape[2] == 1 else layers)
    if samples.premultiplied:
        image = Image.frombytes(image.mode[:-1] + "a", image.size, layers.tobytes()).convert(image.mode)
    return _upright(_from_pillow(image, decoding), samples.orientation)


def _from_pillow(image: Image.Image, decoding: Decoding) -> Image.Image:
    image.load()
    orientation = _orientation(image)  # after loading: some formats turn themselves upright
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")) and profile[16:20] == b"CMYK":
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    elif image.has_transparency_data:
        layers = image.convert("RGBA")
        ground = "black" if not decoding.as_format_2 and _vanishes_on_white(layers) else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, ground), layers)
    return _upright(image if image.mode == "RGB" else image.convert("RGB"), orientation)


def _vanishes_on_white(layers: Image.Image) -> bool:
    """Whether much is transparent, and nearly all the rest is white."""
    alpha = layers.getchannel("A")
    if alpha.histogram()[255] > 0.95 * alpha.width * alpha.height:
        return False
    visible = layers.convert("L").histogram(mask=alpha.point(lambda value: value >= 32))
    return sum(visible[NEARLY_WHITE:]) > 0.9 * sum(visible)


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ORIENTATION_TAG)
    except Exception:  # a malformed EXIF block raises many types, and leaves the pixels intact
        return None


def _upright(image: Image.Image, orientation: Any) -> Image.Image:
    return image.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else image
