import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
import toy
from PIL import Image

import ltood
from ltood.data.depth import Scale
from ltood.data.images import Decoding, read_image
from ltood.data.intensity import learn_decoding
from ltood.data.labelled import read_labelled

GREY = np.add.outer(np.arange(48) * 2, np.arange(64) * 2.56).round().astype(np.uint8)
TEN_BITS = (GREY * (1023 / 255)).round().astype(np.uint16)
THERMAL = 29_300 + 4 * GREY.astype(np.uint16)


def with_spot(samples, value, side=1):
    samples = samples.copy()
    samples[20 : 20 + side, 20 : 20 + side] = value
    return samples


def cell(peak, number=0):
    y, x = np.mgrid[:32, :32] - np.random.default_rng(number).uniform(13, 19, (2, 1, 1))
    blob = np.exp(-(x**2 + y**2) / 80)
    return (blob / blob.max() * peak).round().astype(np.uint16)


def write(root, classes):
    for label, images in classes.items():
        (root / label).mkdir(parents=True)
        for number, samples in enumerate(images):
            tifffile.imwrite(root / label / f"{number}.tif", samples)
    return root


def grey(source, decoding=None):
    return np.asarray(read_image(source, None, decoding or Decoding()).image)[..., 0].astype(int)


SPOILED = {
    "no-data pixel": with_spot(GREY.astype(np.float32), -9999),
    "no-data area": with_spot(GREY.astype(np.float32) * 7.3, -9999, 10),
    "no-data integers": with_spot(TEN_BITS.astype(np.int16), -32768, 10),
    "lowest float": with_spot(GREY.astype(np.float32), np.finfo(np.float32).min, 10),
    "stuck pixel": with_spot(TEN_BITS, 65535),
    "stuck patch": with_spot(TEN_BITS, 65535, 3),
    "hot pixel": with_spot(TEN_BITS, 30_000),
    "offset": THERMAL,
    "offset and dead pixel": with_spot(THERMAL, 7),
    "offset and empty area": with_spot(THERMAL, 0, 10),
    "degrees": 20 + GREY.astype(np.float32) / 16,
}


@pytest.mark.parametrize("case", SPOILED)
def test_a_spot_or_an_offset_leaves_the_picture(tmp_path, case):
    learned = learn_decoding(read_labelled(write(tmp_path, {"a": [SPOILED[case]]})))
    for decoding in (Decoding(), learned):
        assert with_spot(abs(grey(tmp_path / "a/0.tif", decoding) - GREY), 0, 10).max() <= 1


@pytest.fixture(scope="module")
def cells(tmp_path_factory):
    root = tmp_path_factory.mktemp("cells")
    peaks = {"dim": range(700, 1300, 50), "bright": range(3700, 4900, 100)}
    data = write(root / "data", {label: [cell(peak, peak) for peak in found] for label, found in peaks.items()})
    ltood.train(data, root / "model", settings=toy.FROZEN)
    return ltood.load(root / "model")


def test_brightness_means_the_same_in_every_image_of_a_series(cells, tmp_path):
    write(tmp_path, {"new": [cell(peak) for peak in (1023, 1024, 4095, 4096)]})
    assert [result.label for result in cells.score(tmp_path, keep=1)] == ["dim", "dim", "bright", "bright"]
    assert cells.predictors[0].trunk.decoding.scales == (Scale("integer", 0, 4600),)


def test_the_export_states_the_scale(cells, tmp_path):
    onnx = pytest.importorskip("onnx")
    ltood.export_onnx(cells, out := tmp_path / "a.onnx")
    stated = {entry.key: entry.value for entry in onnx.load(out).metadata_props}
    assert json.loads(stated["intensity"]) == [{"kind": "integer", "black": 0, "white": 4600}]
    assert ltood.storage.outputs.ONNX.describes(out)


def test_a_dimmer_image_stays_dim_and_another_kind_is_stretched():
    decoding = Decoding((Scale("integer", 0, 4095),))
    assert grey(cell(64), decoding).max() == 4
    for other in (THERMAL, GREY.astype(np.uint16) * 257, GREY / 255, GREY):
        assert abs(grey(other, decoding) - GREY).max() <= 1
    assert abs(grey(GREY / 255, Decoding((Scale("float", 0, 255),))) - GREY).max() == 0


def test_a_training_set_may_mix_depths(tmp_path):
    depths = [GREY, TEN_BITS, TEN_BITS * 4, TEN_BITS * 64, GREY / 255, GREY * 1.0]
    examples = read_labelled(write(tmp_path, {"a": depths, "b": depths}))
    decoding = learn_decoding(examples)
    assert max(abs(grey(example.path, decoding) - GREY).max() for example in examples) <= 1


def test_one_stray_file_does_not_darken_the_rest(tmp_path):
    write(tmp_path, {"a": [TEN_BITS] * 4 + [TEN_BITS * 64], "b": [TEN_BITS] * 4})
    assert learn_decoding(read_labelled(tmp_path)).scales == (Scale("integer", 0, 1023),)


def test_cached_features_follow_the_scale(cells, tmp_path):
    trunk, path = cells.predictors[0].trunk, str(write(tmp_path, {"a": [cell(900)]}) / "a/0.tif")
    unscaled = type(trunk)(trunk.config, trunk.device, trunk.state, trunk.vit)
    one, other = (next(each.encode([path], cached=True)).output for each in (trunk, unscaled))
    assert not np.allclose(one, other)


@pytest.mark.parametrize("version", [1, 2])
def test_models_of_earlier_formats_decode_as_they_did(version):
    model = ltood.load(Path(__file__).parents[1] / f"inference/format-{version}/frozen")
    decoding = model.predictors[0].trunk.decoding
    assert [grey(cell(peak), decoding).max() for peak in (1023, 1024)] == [255, 64]
    assert grey(Image.new("RGBA", (4, 4), (255, 255, 255, 128)), decoding).min() == 255
