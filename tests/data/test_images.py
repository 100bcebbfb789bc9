import io
import os
import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
import toy
from PIL import Image, ImageCms

from ltood.data.images import UPRIGHT, read_image
from ltood.data.resizing import to_square, to_views
from ltood.errors import UnreadableImage

pillow_heif.register_heif_opener()  # to write the files

RAMP = np.stack(np.meshgrid(np.linspace(0, 255, 64), np.linspace(0, 255, 48)), -1)
RGB = np.dstack([RAMP, 255 - RAMP[..., 0]]).round().astype(np.uint8)
GREY = RGB[..., 0]


def gap(source, expected=RGB):
    pixels = np.asarray(read_image(source).image).astype(int)
    assert pixels.shape[:2] == expected.shape[:2]
    return np.abs(pixels - np.atleast_3d(expected)).mean()


@pytest.mark.parametrize(
    "extension",
    ["JPG", "jpeg", "mpo", "Png", "TIF", "tiff", "webp", "bmp", "gif", "avif", "HEIC", "heif", "jp2", "ppm"],
)
def test_every_format(tmp_path, extension):
    Image.fromarray(RGB).save(file := tmp_path / f"a.{extension}")
    assert gap(file) < 5


@pytest.mark.parametrize("orientation", UPRIGHT)
@pytest.mark.parametrize("extension", ["jpg", "png", "webp", "tif", "avif", "heic"])
def test_orientation_is_applied_once(tmp_path, orientation, extension):
    stored = {2: RGB[:, ::-1], 3: RGB[::-1, ::-1], 4: RGB[::-1], 5: RGB.swapaxes(0, 1), 6: np.rot90(RGB)}
    stored |= {7: RGB[::-1, ::-1].swapaxes(0, 1), 8: np.rot90(RGB, -1)}
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored[orientation]).save(file := tmp_path / f"a.{extension}", exif=exif.tobytes())
    assert gap(file) < 5
    assert gap(Image.open(file)) < 5


def test_colour_modes(tmp_path):
    image = Image.fromarray(RGB)
    lab = ImageCms.profileToProfile(image, ImageCms.createProfile("sRGB"), ImageCms.createProfile("LAB"), 0, "LAB")
    for name, copy in {"cmyk.jpg": image.convert("CMYK"), "lab.tif": lab, "palette.png": image.quantize()}.items():
        copy.save(tmp_path / name)
        assert gap(tmp_path / name) < 5, name


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_transparent_pixels_are_white(tmp_path, mode):
    Image.new(mode, (8, 8)).save(file := tmp_path / "a.png", **({"transparency": 0} if mode == "P" else {}))
    assert gap(file, np.full((8, 8), 255)) == 0


DEPTHS = {
    "16": lambda a: a.astype(np.uint16) * 257,
    "16-shifted": lambda a: a.astype(np.uint16) << 8,
    "12": lambda a: (a * (4095 / 255)).round().astype(np.uint16),
    "32": lambda a: a.astype(np.uint32) * 0x01010101,
    "signed": lambda a: (a.astype(np.int32) * 257 - 32768).astype(np.int16),
    "unit-float": lambda a: a.astype(np.float32) / 255,
    "byte-float": lambda a: a.astype(np.float64),
    "tiny-float": lambda a: a.astype(np.float32) * 1e-7,
}


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("original", [GREY, RGB], ids=["grey", "rgb"])
def test_deep_samples_are_scaled(tmp_path, depth, original):
    samples = DEPTHS[depth](original)
    tifffile.imwrite(file := tmp_path / "a.tif", samples, photometric="rgb" if original.ndim == 3 else None)
    assert gap(file, original) < 0.1
    assert gap(samples, original) < 0.1


@pytest.mark.parametrize("original", [GREY, RGB], ids=["grey", "rgb"])
def test_twelve_bits_in_other_sixteen_bit_files(tmp_path, original):
    samples = DEPTHS["12"](original)
    netpbm = f"P{3 + original.ndim} 64 48 65535\n".encode() + samples.astype(">u2").tobytes()
    for content in (imagecodecs.png_encode(samples), imagecodecs.jpeg2k_encode(samples, level=0), netpbm):
        (file := tmp_path / "a").write_bytes(content)
        assert gap(file, original) < 1


def test_a_dark_sixteen_bit_copy_stays_dark():
    assert gap((GREY // 5).astype(np.uint16) * 257, GREY // 5) == 0


def test_missing_values_do_not_spoil_a_float_image():
    samples = GREY / 255
    samples[0, 0] = np.nan
    assert gap(samples, GREY) == 0


@pytest.mark.parametrize("extension", ["gif", "webp", "png", "mpo", "tif"])
def test_the_first_frame_is_used(tmp_path, extension):
    later = [Image.new("RGB", (64, 48))]
    Image.fromarray(RGB).save(file := tmp_path / f"a.{extension}", save_all=True, append_images=later)
    assert gap(file) < 5
    assert read_image(file).note == ("used the first of 2 pages" if extension == "tif" else "")


@pytest.mark.parametrize("channels", [2, 4, 7])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_unknown_channels_are_named(tmp_path, channels, dtype):
    samples = np.zeros((8, 8, channels), dtype)
    tifffile.imwrite(file := tmp_path / "a.tif", samples, photometric="minisblack", planarconfig="contig")
    with pytest.raises(UnreadableImage, match=f"{channels} channels"):
        read_image(file)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM"])
def test_truncated_files_are_refused(tmp_path, kind):
    toy.picture("red", size=(128, 128)).save(content := io.BytesIO(), kind)
    (file := tmp_path / "a").write_bytes(content.getvalue()[: content.tell() * 2 // 3])
    with pytest.raises(UnreadableImage):
        read_image(file)


def test_files_that_are_no_images(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("hello")
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, cause in {"empty": "is empty", "text": "not an image", "pipe": "regular", "gone": "no such"}.items():
        with pytest.raises(UnreadableImage, match=cause):
            read_image(tmp_path / f"{name}.jpg")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [22_000, 100_000])
def test_too_many_pixels_are_refused_before_decoding(tmp_path, side):
    Image.new("L", (1, 1)).save(file := tmp_path / "a.png")
    content, header = file.read_bytes(), b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    file.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    tracemalloc.start()
    with pytest.raises(UnreadableImage, match="limit of 450,000,000 pixels"):
        read_image(file)
    assert tracemalloc.get_traced_memory()[1] < 20e6
    tracemalloc.stop()


def test_every_route_gives_the_same_score(model, tmp_path):
    toy.picture("red", 500, size=(1600, 1200)).save(file := tmp_path / "large.jpg", quality=92)
    opened = Image.open(file)
    pixels = np.asarray(opened)
    results = model.score([file, str(file), opened, pixels, pixels / 255, pixels.astype(np.uint16) * 257])
    assert np.ptp([result.ood_score for result in results]) < 0.1 * model.calibration.scores.std()
    assert opened.size == (1600, 1200)


def test_padding_keeps_the_shape_and_continues_the_ground():
    image = Image.new("RGB", (40, 20), (200, 210, 220))
    image.paste((0, 0, 0), (15, 0, 25, 10))  # touches the top edge
    square = to_square(image, 40, "pad")
    assert (square[10:30] == np.asarray(image)).all()
    assert (square[:10] == (200, 210, 220)).all()


def test_fourteen_views_are_seven_crops_and_their_mirrors():
    views = to_views(Image.fromarray(RGB), 16, "squash", 14)
    assert len({view.tobytes() for view in views}) == 14
    assert (views[0] == to_square(Image.fromarray(RGB), 16, "squash")).all()
    assert (views[10] == views[3][:, ::-1]).all()
