import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
import toy

import ltood
from ltood.data.resizing import to_square
from ltood.gate import search
from ltood.workflows import discover as discovery
from ltood.workflows.suspects import misfits, near_duplicates


@pytest.mark.parametrize("linked", [6000, 16])
def test_discover_separates_two_new_things(model, data, tmp_path, monkeypatch, linked):
    monkeypatch.setattr(discovery, "MAX_LINKED", linked)
    stray = str(data.outliers / "black/0.png")
    found = ltood.discover(
        model, [data.test, data.new, stray], out=tmp_path / "groups.csv", sort_into=tmp_path / "groups"
    )
    kinds = [{toy.Path(path).parent.name for path in group.paths} for group in found.groups]
    assert sorted(map(sorted, kinds)) == [["purple"], ["white"]]
    assert f"{stray}," in (tmp_path / "groups.csv").read_text().splitlines()
    assert min(len(list(folder.iterdir())) for folder in (tmp_path / "groups").glob("*/")) >= 10


def test_discover_finds_a_new_thing_inside_the_gate_but_no_known_class(model, data):
    found = ltood.discover(model, [data.test, data.val, data.new / "purple"], keep=1)
    assert [{toy.Path(path).parent.name for path in group.paths} for group in found.groups] == [{"purple"}]
    assert (found.accepted, found.strays) == (112, []) and found.borderline == len(found.groups[0].paths) >= 10


def test_explain_needs_no_training_images(own_data, tmp_path):
    model = ltood.train(own_data, tmp_path / "model", settings=toy.FROZEN)
    shutil.rmtree(own_data)
    why = ltood.explain(model, toy.picture("red", 3))
    assert why.images[0].path == str(own_data / "red/3.png")
    assert why.images[0].similarity == pytest.approx(1, abs=1e-3)
    assert why.classes[0].label == why.result.label == "red"
    assert sum(why.parts.values()) == pytest.approx(why.result.ood_score, abs=1e-4)


def test_inspect_finds_what_was_planted(own_data):
    (own_data / "red/broken.png").write_bytes(b"\x89PNG")
    (own_data / "blue/7.png").rename(own_data / "green/moved.png")
    toy.picture("yellow", 2).resize((80, 64)).save(own_data / "yellow/larger.png")
    found = ltood.inspect(own_data, deep=True, settings=toy.BACKBONE)
    assert found.class_sizes == {"blue": 39, "green": 25, "red": 12, "yellow": 7}
    assert list(found.unreadable) == [str(own_data / "red/broken.png")]
    assert found.suspects.wrong_labels == [(str(own_data / "green/moved.png"), "green", "blue")]
    assert found.suspects.duplicates[0] == (str(own_data / "yellow/2.png"), str(own_data / "yellow/larger.png"))


def test_rare_classes_are_not_flagged_for_being_rare():
    torch.manual_seed(0)
    labels = torch.repeat_interleave(torch.tensor([100, 100, 50, 5, 4, 2, 2, 1]))
    features = torch.randn(8, 200)[labels] + 0.7 * torch.randn(len(labels), 200)
    features[0] = torch.randn(200)
    assert misfits(features, labels) == ([], [0], [])


@pytest.mark.parametrize("subtle", [2, 24])
def test_a_label_is_accused_only_where_its_class_is_told_apart(subtle):
    """Of 50 defects, some look just like the good parts. So does one scratch, of a class that is easy to tell."""
    features, labels = toy.cloud([400, 50, 50], 64)
    features[400 : 400 + subtle], features[450] = features[:subtle], features[99]
    found = misfits(features, labels)
    expected = ([(400, 0), (401, 0), (450, 0)], []) if subtle == 2 else ([(450, 0)], [1])
    assert (sorted(found.wrong), found.unjudged) == expected


def test_similar_features_alone_are_no_duplicates():
    sketches = np.random.default_rng(0).integers(256, size=(3, 32, 32), dtype=np.uint8)
    assert near_duplicates(torch.ones(4, 8), sketches[[0, 1, 2, 1]]) == [(1, 3)]


@pytest.mark.parametrize(
    ("folder", "settings"), [("model_folder", {}), ("model_folder", {"classifier": "knn"}), ("pascl_folder", {})]
)
def test_onnx_agrees_with_ltood(request, data, tmp_path, monkeypatch, folder, settings):
    monkeypatch.setenv("LTOOD_FP32", "1")
    folder = shutil.copytree(request.getfixturevalue(folder), tmp_path / "model")
    model = ltood.stage2(folder, settings=settings) if settings else ltood.load(folder)
    ltood.export_onnx(model, tmp_path / "model.onnx", keep=0.8)
    assert str(toy.Path(ltood.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    about, results = session.get_modelmeta().custom_metadata_map, model.score([data.test, data.new], keep=0.8)
    images = np.stack(
        [to_square(toy.Image.open(one.path), int(about["image_size"]), about["resize"]) for one in results]
    )
    chances, scores, known = session.run(["probabilities", "ood_score", "known"], {"images": images})
    labels = [json.loads(about["classes"])[row.argmax()] if accepted else None for row, accepted in zip(chances, known)]
    assert labels == [one.label for one in results]
    assert scores == pytest.approx([one.ood_score for one in results], abs=0.01, rel=1e-3)
    assert chances.max(1)[known] == pytest.approx([one.confidence for one in results if one.label], abs=1e-3)
    assert len(session.run(None, {"images": images[:1]})[0]) == 1


def test_an_approximate_index_is_not_exported(own_model, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "APPROXIMATE_FROM", 80)
    with pytest.raises(ltood.LtoodError, match="approximate index"):
        ltood.export_onnx(ltood.index(own_model, settings={"score": "knn"}), tmp_path / "model.onnx")
