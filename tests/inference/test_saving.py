import errno
import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
import torch
import toy

import ltood

SAVED = Path(__file__).parent
FORMAT_1 = SAVED / "format-1"


def test_a_moved_model_scores_alike_without_its_images_or_pickle(own_data, data, tmp_path, monkeypatch):
    expected = ltood.train(own_data, tmp_path / "model", settings=toy.FROZEN).score(data.test)
    shutil.rmtree(own_data)
    moved = (tmp_path / "model").rename(tmp_path / "модель [1] 鳥 *")
    for module, name in ((pickle, "load"), (pickle, "loads"), (torch, "load")):
        monkeypatch.delattr(module, name)
    assert ltood.load(moved).score(data.test) == expected
    assert {file.suffix for file in moved.iterdir()} == {".json", ".safetensors", ".faiss"}


@pytest.mark.parametrize(("version", "name"), [(1, "frozen"), (1, "pascl"), (2, "frozen"), (3, "tuned")])
def test_released_formats_still_open(version, name, monkeypatch):
    monkeypatch.setenv("LTOOD_FP32", "1")
    folder = SAVED / f"format-{version}"
    expected = json.loads((folder / "expected.json").read_text())[name]
    results = ltood.load(folder / name).score([FORMAT_1 / "images" / file for file in expected], keep=1)
    for result, (label, *figures) in zip(results, expected.values(), strict=True):
        assert result.label == label
        assert [result.confidence, result.ood_score, result.p_value] == pytest.approx(figures, abs=0.02, rel=0.01)


@pytest.mark.parametrize("name", ["format-1/pascl", "format-2/frozen"])
def test_released_formats_take_the_newer_options(name, tmp_path):
    model, images = ltood.load(SAVED / name), FORMAT_1 / "images"
    (taxonomy := tmp_path / "taxonomy.csv").write_text("label,kind\n" + "".join(f"{k},disc\n" for k in model.classes))
    results = model.score(images, keep=1, max_error=0.001, taxonomy=taxonomy, group_by=".+")
    assert all(one.review and one.name for one in results)
    assert list(model.count(images, only="red,blue")) == ["blue", "red"]
    with pytest.raises(ltood.LtoodError, match="ltood calibrate"):
        model.score(images, max_error=0.1, only="red,blue")


def test_format_1_can_still_be_refitted(data, tmp_path):
    extended = ltood.add(FORMAT_1 / "frozen", data.new, tmp_path / "model")
    assert extended.score(toy.picture("purple", 50), keep=1)[0].label == "purple"


def test_format_1_can_switch_to_the_default_score(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "frozen", tmp_path / "model")
    ltood.index(folder, settings={"score": "plda"})
    results = ltood.load(folder).score([toy.picture("red", 50), toy.picture("purple", 50)], keep=0.9)
    assert [result.label for result in results] == ["red", None]


@pytest.mark.parametrize("damage", ["remove", "truncate", "flip"])
def test_damage_to_any_file_is_refused(own_model, damage):
    for file in list(own_model.iterdir()):
        content = file.read_bytes()
        spot = content.index(b"class_sizes") + 19 if file.name == "model.json" else len(content) - 2
        file.write_bytes(content[:spot] + (bytes([content[spot] ^ 1]) + content[spot + 1 :]) * (damage == "flip"))
        if damage == "remove":
            file.unlink()
        with pytest.raises(ltood.LtoodError, match="damaged or incomplete") as refusal:
            ltood.load(own_model)
        assert "\n" not in str(refusal.value)
        file.write_bytes(content)


def test_a_newer_format_is_refused(own_model):
    (own_model / "model.json").write_text('{"ltood_format": 99}')
    with pytest.raises(ltood.LtoodError, match="format 99.*upgrade"):
        ltood.load(own_model)


def test_overwriting_needs_the_flag_and_spares_other_files(own_model, data):
    (own_model / "notes.txt").write_text("mine")
    before = toy.snapshot(own_model)
    with pytest.raises(ltood.LtoodError, match="--overwrite"):
        ltood.train(data.train, own_model, settings=toy.FROZEN, seed=1)
    ltood.train(data.train, own_model, settings=toy.FROZEN, seed=1, overwrite=True)
    after = toy.snapshot(own_model)
    assert after["notes.txt"] == b"mine" and len(after) == len(before)
    assert ltood.load(own_model).members[0].record.seed == 1


def test_an_empty_folder_is_filled_not_replaced(data, tmp_path):
    (out := tmp_path / "volume").mkdir()
    before = out.stat().st_ino
    ltood.train(data.train, out, settings=toy.FROZEN)
    assert out.stat().st_ino == before and ltood.load(out).classes == list(toy.SIZES)


def test_a_folder_that_is_no_model_is_never_replaced(own_data, data):
    (own_data / "model.json").write_text('{"format": "layers-model"}')
    with pytest.raises(ltood.LtoodError, match="never replaced"):
        ltood.train(data.train, own_data, settings=toy.FROZEN, overwrite=True)
    assert len(list(own_data.glob("*/*.png"))) == 82


@pytest.mark.parametrize("writes_left", [0, 4, 10])
def test_a_full_disk_leaves_the_old_model_and_no_new_one(own_model, data, tmp_path, monkeypatch, writes_left):
    def fill_disk_after(writes):
        def fsync(descriptor):
            if next(writes, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fsync)

    before = toy.snapshot(own_model)
    for attempt in (
        lambda: ltood.calibrate(own_model, data.val),
        lambda: ltood.add(own_model, data.new, tmp_path / "new"),
    ):
        fill_disk_after(iter(range(writes_left)))
        with pytest.raises(ltood.LtoodError, match="No space left"):
            attempt()
    assert toy.snapshot(own_model) == before
    assert os.listdir(tmp_path) == ["own"]
