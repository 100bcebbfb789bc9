"""What `train` prints must hold on new images, although the folder holds several images of each specimen."""

import json
import shutil

import numpy as np
import pytest
import toy
from PIL import Image

import ltood
from ltood.inference.evaluation import held_out_evaluation

SETTINGS = toy.BACKBONE | {"steps": 10, "classifier": "knn"}  # which gains most from near-copies


def write_bursts(folder, specimens, shots=range(5)):
    """Each specimen has a pattern of its own, and its class is arbitrary: new ones are named by chance."""
    for specimen in specimens:
        pattern = np.kron(np.random.default_rng(specimen).integers(40, 215, (4, 4, 3)), np.ones((8, 8, 1)))
        (own := folder / "ab"[specimen % 2]).mkdir(parents=True, exist_ok=True)
        for shot in shots:
            pixels = pattern + np.random.default_rng([specimen, shot]).normal(0, 25, pattern.shape)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(own / f"s{specimen}_{shot}.png")
    return folder


@pytest.fixture(scope="module")
def bursts(tmp_path_factory):
    root = tmp_path_factory.mktemp("bursts")
    ltood.train(write_bursts(root / "train", range(40)), root / "model", settings=SETTINGS)
    return root


def printed(model):
    return held_out_evaluation(model).balanced_accuracy


def test_bursts_do_not_flatter_the_model(bursts, tmp_path, cli):
    rows = [f"{file},{file.parent.name},{file.stem}" for file in bursts.glob("train/*/*")]
    (tmp_path / "leaky.csv").write_text("\n".join(["path,label,group", *rows]))
    assert printed(ltood.train(tmp_path / "leaky.csv", tmp_path / "leaky", settings=SETTINGS)) > 0.9
    shown = cli("report", bursts / "model", "--json", tmp_path / "figures.json").out
    low, high = json.loads((tmp_path / "figures.json").read_text())["balanced_accuracy_interval"]
    assert low < 0.5 < high < 0.8 and "new camera or site" in shown
    new = ltood.load(bursts / "model").evaluate(write_bursts(tmp_path / "new", range(100, 200), [0]))
    assert new.rejected < 0.2


def test_the_groups_last(bursts, tmp_path):
    model = shutil.copytree(bursts / "model", tmp_path / "model")
    assert printed(ltood.add(model, write_bursts(tmp_path / "more", range(40), [7]), tmp_path / "added")) < 0.7
    assert printed(ltood.stage2(model, settings={"neighbours": 3})) < 0.7
    assert printed(ltood.index(model, settings={"score": "ncm"})) < 0.7
    compared = ltood.compare(bursts / "train", {"resize": ["pad", "squash"]}, settings=SETTINGS)
    assert compared.variants[0].balanced < 0.7


def test_validation_images_of_trained_specimens_are_left_out(bursts, tmp_path):
    val = write_bursts(write_bursts(tmp_path / "val", range(40), [8]), range(200, 220), [0])
    held = ltood.calibrate(shutil.copytree(bursts / "model", tmp_path / "model"), val).members[0].record.split.held
    specimens = [int(toy.Path(one.path).stem[1:].split("_")[0]) for one in held.examples]
    assert len(specimens) > 5 and min(specimens) >= 200


def test_group_by_gives_the_groups(bursts, tmp_path, cli):
    done = cli("train", bursts / "train", "--out", tmp_path / "m", "--group-by", r"s\d+", *toy.as_options(toy.FROZEN))
    assert "each of the 40 given groups" in done.err


def test_a_class_of_one_specimen_is_named_as_not_measured(own_data, tmp_path, cli):
    for number in range(1, 6):
        shutil.copy(own_data / "yellow/0.png", own_data / f"yellow/{number}.png")
    done = cli("train", own_data, "--out", tmp_path / "m", *toy.as_options(toy.FROZEN))
    assert "Too few independent images to measure: yellow." in done.out
    assert "the gate catches 100%" in cli("report", tmp_path / "m").out


def test_a_blank_frame_is_unknown_unless_it_is_a_class(bursts, tmp_path):
    def frame(level, seed=0):
        return np.random.default_rng(seed).normal(level, 0.5, (32, 32, 3)).clip(0, 255).astype(np.uint8)

    model = ltood.load(bursts / "model")
    results = model.score([frame(level) for level in (0, 100, 128, 255)], keep=0.9999)
    assert {(one.status, one.note) for one in results} == {("unknown", "a blank frame")}
    why = ltood.explain(model, frame(128))
    assert sum(why.parts.values()) == pytest.approx(why.result.ood_score)
    (tmp_path / "more/empty").mkdir(parents=True)
    for number in range(10):
        Image.fromarray(frame(100 + 3 * number, number)).save(tmp_path / f"more/empty/{number}.png")
    ltood.add(model, tmp_path / "more", tmp_path / "m")
    assert ltood.load(tmp_path / "m").score(frame(110, 99))[0].label == "empty"
