import io
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
import tifffile
import toy
from PIL import Image, ImageDraw, PngImagePlugin

from ltood.data.images import Decoding, read_image
from ltood.errors import UnreadableImage

RGB = np.asarray(toy.picture("red", size=(64, 48)))
PLANES = np.moveaxis(RGB, -1, 0)


def pixels(source, **options):
    return np.asarray(read_image(source, **options).image).astype(int)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize("channels", [2, 3])
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(257)])
def test_a_composites_channels_are_colours(tmp_path, kind, channels, factor):
    samples, file = PLANES[:channels] * factor, tmp_path / "a.tif"
    tifffile.imwrite(file, samples, photometric="minisblack", metadata={"axes": "CYX"}, **{kind: True})
    assert (pixels(file) == RGB * (np.arange(3) < channels)).all()
    assert read_image(file).note == ""
    assert (pixels(file, decoding=Decoding(as_format_2=True)) == RGB[..., :1]).all()


@pytest.mark.parametrize(
    ("axes", "options"),
    [("ZCYX", {"imagej": True}), ("ZCYX", {"imagej": True, "truncate": True}), ("CZYX", {"ome": True})],
)
def test_a_stack_of_composites_gives_its_first_plane(tmp_path, axes, options):
    stack = np.stack([PLANES, 0 * PLANES], axes.index("Z"))
    tifffile.imwrite(file := tmp_path / "a.tif", stack, photometric="minisblack", metadata={"axes": axes}, **options)
    assert (pixels(file) == RGB).all()
    assert read_image(file).note == "used the first of 2 planes"


def test_a_composite_of_five_channels_is_named(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", np.zeros((5, 8, 8), np.uint8), imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(UnreadableImage, match="5 channels"):
        read_image(file)


def with_preview(file, full, photometric, tags=()):
    with tifffile.TiffWriter(file) as tiff:
        tiff.write(np.zeros((6, 8, 3), np.uint8), subfiletype=1, subifds=1, extratags=tags, metadata=None)
        tiff.write(full, photometric=photometric, metadata=None)
    return file


def test_a_preview_never_stands_for_the_picture(tmp_path):
    assert (pixels(with_preview(tmp_path / "a.tif", RGB, "rgb")) == RGB).all()
    mosaic = PLANES[0].astype(np.uint16)
    (tmp_path / "a.cr2").write_bytes(b"II*\0\x10\0\0\0CR\2\0" + bytes(99))
    for raw in (
        with_preview(tmp_path / "a.nef", mosaic, "cfa"),
        with_preview(tmp_path / "a.dng", mosaic, "minisblack", [(50706, "B", 4, b"\1\4\0\0")]),
        tmp_path / "a.cr2",
    ):
        for source in (raw, raw.read_bytes()):
            with pytest.raises(UnreadableImage, match="camera raw file"):
                read_image(source)


def test_a_heic_is_not_read_from_its_thumbnail():
    heif = pillow_heif.from_pillow(toy.picture("red", size=(256, 192)))
    heif.info["thumbnails"] = [128]
    heif.save(content := io.BytesIO())
    assert pillow_heif.open_heif(content).info["thumbnails"]
    assert read_image(content.getvalue(), 32).image.size == (256, 192)


@pytest.mark.parametrize(("ink", "ground"), [("white", 0), ("#eeeeee", 0), ("black", 255), ("red", 255)])
def test_a_drawing_on_a_transparent_ground_stays_visible(ink, ground):
    image = Image.new("RGBA", (32, 32), (255, 255, 255, 0))
    ImageDraw.Draw(image).line((0, 16, 32, 16), ink)
    assert (pixels(image)[0] == ground).all()
    assert tuple(pixels(image)[16, 16]) == image.getpixel((16, 16))[:3]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0", b"Exif\0\0II*\0\x08\0\0\0\xff\xff\1\1"])
def test_malformed_exif_leaves_the_pixels(kind, exif):
    Image.fromarray(RGB).save(content := io.BytesIO(), kind, exif=exif, quality=100, subsampling=0, lossless=True)
    assert abs(pixels(content.getvalue()) - RGB).mean() < 1


@pytest.mark.parametrize("block", ["icc", "xmp"])
def test_a_png_with_megabytes_of_metadata(block):
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    options = {"icc_profile": bytes(3_000_000)} if block == "icc" else {"pnginfo": info}
    Image.fromarray(RGB).save(content := io.BytesIO(), "PNG", **options)
    assert (pixels(content.getvalue()) == RGB).all()


@pytest.mark.parametrize("compression", ["jpeg2000", "lerc", "webp", "zstd", "jpegxl"])
def test_eight_bit_tiffs_with_rare_compressions(tmp_path, compression):
    tifffile.imwrite(file := tmp_path / "a.tif", RGB, photometric="rgb", compression=compression)
    assert abs(pixels(file) - RGB).mean() < 1


LEAVES_NO_TRACE = """
import io, logging, struct, sys, warnings
import imagecodecs, numpy, tifffile
from PIL import Image, PngImagePlugin

def state():
    handlers = [logging.getLogger(name).handlers[:] for name in ("", "PIL", "tifffile", "imagecodecs")]
    return Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK, "HEIF" in Image.OPEN, handlers, warnings.filters[:]

Image.MAX_IMAGE_PIXELS = 1000  # so that small images stand for huge ones
before = state()
import ltood.data.labelled
from ltood.data.images import read_image
from ltood.data.resizing import to_views
assert state() == before
for path in sys.argv[1:]:
    to_views(read_image(path).image, 8, "pad", 14)
assert state() == before
"""


def test_importing_and_decoding_change_nothing_and_print_nothing(tmp_path):
    for side in (40, 100):  # Pillow warns of the first, and refuses the second
        for extension in ("jpg", "png", "tif", "webp", "avif", "gif"):
            toy.picture("red", size=(side, side)).save(tmp_path / f"{side}.{extension}")
    pillow_heif.from_pillow(toy.picture("red", size=(100, 100))).save(tmp_path / "a.heic")
    toy.picture("red").save(tmp_path / "exif.jpg", exif=b"Exif\0\0II*\0\x08\0\0\0\xff\xff\1\1")
    tifffile.imwrite(logged := tmp_path / "logged.tif", RGB, extratags=[(65000, "H", 1, 7)])
    logged.write_bytes(logged.read_bytes().replace(b"\xe8\xfd\3\0", b"\xe8\xfd\x63\0"))  # a tag of no known type
    run = subprocess.run([sys.executable, "-c", LEAVES_NO_TRACE, *tmp_path.iterdir()], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
