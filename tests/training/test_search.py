"""The recipe `auto`, on a tiny backbone whose weights come from a file."""

import numpy as np
import pytest
import timm
import torch
import toy
from PIL import Image

import ltood
from ltood import events
from ltood.data.encoded import EncodedSet
from ltood.data.labelled import Example
from ltood.data.store import ImageStore
from ltood.storage.tensors import to_bytes
from ltood.system.device import Hardware
from ltood.training import checkpoint, effort
from ltood.training.relating import joined_by_pixels
from ltood.training.settings import resolve


def write_marks(folder, places, count, start=0):
    """Loud colours that say nothing, and a stripe whose place or number gives the class."""
    for label, (name, columns) in enumerate(places.items()):
        (folder / name).mkdir(parents=True)
        for number in range(start, start + count):
            rng = np.random.default_rng([label, number])
            pixels = np.kron(rng.integers(0, 170, (4, 4, 3)), np.ones((8, 8, 1)))
            for column in columns:
                pixels[:, column : column + 4] += 35
            Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    file.write_bytes(to_bytes(timm.create_model("test_vit", img_size=32, num_classes=0).state_dict()))
    return toy.FROZEN | {"weights": str(file), "tuning_steps": 150, "backbone_lr": 2e-3, "crop": "none", "tilt": 0}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, settings):
    root, seen = tmp_path_factory.mktemp("sides"), []
    places = {"left": [4], "right": [24], "both": [4, 24]}
    write_marks(root / "train", places, 80), write_marks(root / "test", places, 30, start=500)
    return (
        root,
        ltood.train(root / "train", root / "model", settings=settings, progress=seen.append, group_by=r"\d+"),
        seen,
    )


def test_it_tunes_where_that_pays_and_does_not_mirror_what_has_sides(tuned, settings):
    root, model, seen = tuned
    config = model.predictors[0].config
    assert (config.tuned_blocks, config.flip, config.turn, config.image_size) == (9, False, False, 32)
    assert any("Keeping the tuned one" in getattr(event, "text", "") for event in seen)
    frozen = ltood.train(
        root / "train", root / "frozen", recipe="fast", settings=toy.FROZEN | {"weights": settings["weights"]}
    )
    accuracy = ltood.load(root / "model").evaluate(root / "test").balanced_accuracy
    assert accuracy > frozen.evaluate(root / "test").balanced_accuracy
    whole = [event for event in seen if getattr(event, "task", "") == "Training"]
    assert whole[-1].finished and whole[-2].done == whole[-2].total > whole[0].done


def test_only_images_that_the_tuning_never_saw_calibrate_and_all_are_indexed(tuned, tmp_path):
    more = toy.write_classes(tmp_path / "more", {"red": 5})
    for model, count in ((tuned[1], 240), (ltood.add(tuned[0] / "model", more, tmp_path / "m", group_by=r"\d+"), 245)):
        record = model.members[0].record
        assert len(record.tuned_on) == 180 and len(model.calibration.scores) == count - 180
        assert record.tuned_on.isdisjoint(record.split.held_out_digests())
        assert len(model.predictors[0].index.labels) == count
    assert model.score(toy.picture("red", 9), keep=1)[0].label == "red"


def test_it_stays_frozen_where_tuning_harms(tuned, settings, tmp_path, notes):
    data = toy.write_classes(tmp_path / "data", {"blue": 50, "green": 40, "purple": 30})
    harmful = {"greyscale": 1, "brightness": 1, "backbone_lr": 0.5, "tuning_steps": 25}
    model = ltood.train(data, tmp_path / "m", settings=settings | harmful, group_by=r"\d+")
    assert model.predictors[0].config.tuned_blocks == 0 and len(model.calibration.scores) == 120
    assert any("Keeping the frozen one" in note for note in notes)


def test_it_mirrors_and_turns_what_has_no_sides(settings, tmp_path):
    data = toy.write_classes(tmp_path / "data", {"blue": 30, "green": 20})
    given = settings | {"tuned_blocks": 2, "tuning_steps": 10, "backbone_lr": 1e-5}
    config = ltood.train(data, tmp_path / "a", settings=given).predictors[0].config
    assert (config.tuned_blocks, config.flip, config.turn) == (2, True, True)
    assert not ltood.train(data, tmp_path / "b", settings=given | {"flip": False}).predictors[0].config.flip


def test_a_resumed_search_gives_the_same_model(data, settings, tmp_path, monkeypatch):
    options = {"settings": settings | {"tuned_blocks": "all", "tuning_steps": 10}, "outliers": data.outliers}
    ltood.train(data.train, tmp_path / "whole", **options)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)

    def stop(event):
        if event == events.Progress("Tuning", 4, 8):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ltood.train(data.train, tmp_path / "broken", progress=stop, **options)
    seen = []
    ltood.train(data.train, tmp_path / "broken", resume=True, progress=seen.append, **options)
    assert next(event.done for event in seen if getattr(event, "task", "") == "Tuning") == 4
    assert toy.snapshot(tmp_path / "broken") == toy.snapshot(tmp_path / "whole")


def test_the_other_commands_work_on_a_tuned_model(tuned, settings, data, tmp_path):
    root, model, _ = tuned
    assert ltood.discover(model, data.new).accepted < 24
    why = ltood.explain(model, root / "test/left/500.png")
    assert sum(why.parts.values()) == pytest.approx(why.result.ood_score, abs=1e-3)
    given = settings | {"tuned_blocks": 2, "tuning_steps": 10}
    assert len(ltood.compare(data.train, {"classifier": ["lws", "crt"]}, settings=given).variants) == 2
    assert len(ltood.train(data.train, tmp_path / "m", settings=given, val=data.val).members[0].record.tuned_on) == 82


def test_what_is_given_is_not_searched():
    assert set(resolve("auto", {"image_size": 64, "flip": True}, False).search) == {
        "tuned_blocks",
        "turn",
        "tuning_steps",
    }
    for needs_frozen in ({"resample": "smote"}, {"folds": 3}, {"tuned_blocks": 0}):
        assert not resolve("auto", needs_frozen, False).tunes_first


def test_small_images_get_few_pixels_and_more_steps():
    cpu, config = Hardware(torch.device("cpu")), resolve("auto", {}, False)
    sizes = [effort.input_size(side, 14, cpu, detailed) for side, detailed in ((32, False), (224, False), (900, True))]
    assert sizes == [70, 112, 168]
    small, usual, large = (effort.steps_for(config, size, 3000, cpu) for size in sizes)
    assert small > usual == config.tuning_steps > large
    assert effort.steps_for(config, 112, 10**6, cpu) == effort.steps_for(config, 112, 12_000, cpu)


@pytest.mark.parametrize(("fine", "size"), [(True, 192), (False, 128)])
def test_large_images_get_more_pixels_only_for_small_details(settings, tmp_path, fine, size):
    """At 128 px, these stripes blur to grey."""
    rng, stripes = np.random.default_rng(0), np.tile([-12, -12, 12, 12], (448, 112))
    for name, pattern in {"across": stripes, "down": stripes.T}.items():
        (tmp_path / "data" / name).mkdir(parents=True)
        for number in range(40):
            shade = 0 if fine else 30 * (name == "down")
            pixels = rng.integers(100, 110) + shade + pattern + rng.normal(0, 30, stripes.shape)
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(tmp_path / "data" / name / f"{number}.bmp")
    given = {key: value for key, value in settings.items() if key != "image_size"}
    given |= {"tuned_blocks": 1, "tuning_steps": 1, "flip": False, "turn": False}
    model = ltood.train(tmp_path / "data", tmp_path / "m", settings=given, group_by=r"\d+")
    assert model.predictors[0].config.image_size == size


def test_frames_that_only_their_pixels_link_stay_on_one_side_of_a_tuning():
    rng = np.random.default_rng(0)
    scenes = np.kron(rng.integers(40, 200, (20, 4, 4, 3)), np.ones((1, 6, 6, 1))).repeat(4, 0)
    store = ImageStore((scenes + rng.normal(0, 9, scenes.shape)).astype(np.uint8), np.arange(80))
    groups = [f"series-{row // 2}" if row < 72 else f"series-{row}b" for row in range(80)]
    examples = [Example("ab"[row // 40], f"{row}.png", group) for row, group in enumerate(groups)]
    images = EncodedSet(store, examples, [str(row) for row in range(80)])
    joined = joined_by_pixels(images)
    units = joined.units()[:72].reshape(18, 4)
    assert (units == units[:, :1]).all() and len(set(units[:, 0])) >= 15
    assert joined.examples[72:] == examples[72:]
    independent = ImageStore(rng.integers(256, size=scenes.shape, dtype=np.uint8), np.arange(80))
    assert joined_by_pixels(EncodedSet(independent, examples, images.digests)).examples == examples
