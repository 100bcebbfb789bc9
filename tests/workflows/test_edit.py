import shutil

import pytest
import toy

import ltood
from ltood.workflows.changes import changes


def sizes(model):
    return dict(zip(model.classes, model.counts.tolist()))


def test_rename_merge_and_remove(model_folder, data, tmp_path, cli):
    words = [
        "--rename",
        "blue=sea",
        "--rename",
        "yellow=red",
        "--remove",
        "green",
        "--remove",
        data.train / "red/0.png",
    ]
    done = cli("edit", model_folder, "--out", tmp_path / "m", *words)
    model = ltood.load(tmp_path / "m")
    assert sizes(model) == {"red": 17, "sea": 40}
    results = model.score([toy.picture(name, 70) for name in ("blue", "yellow", "green")], keep=0.99)
    assert [one.label for one in results] == ["sea", "red", None]
    assert "On the 57 images that both models held out, balanced accuracy went from 100.0% to 100.0%" in done.out


@pytest.mark.parametrize(("recipe", "settings"), [("fast", toy.FROZEN), ("finetune", toy.TUNED | toy.BACKBONE)])
def test_labels_correct_old_images_and_add_new_ones(own_data, data, tmp_path, recipe, settings):
    wrong = [(own_data / f"red/{n}.png").rename(own_data / f"yellow/r{n}.png") for n in range(8)]
    old = ltood.train(own_data, tmp_path / "old", recipe=recipe, settings=settings)
    rows = [f"{file},red" for file in wrong] + [f"{file},purple" for file in (data.new / "purple").iterdir()]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    new = ltood.edit(old, tmp_path / "new", labels=tmp_path / "labels.csv", remove="green")
    assert sizes(new) == {"blue": 40, "purple": 12, "red": 12, "yellow": 6}
    assert {one.label for one in new.score(data.test / "red", keep=1)} == {"red"}
    changed = changes(old, new)
    assert {one[:3] for one in changed.classes[:4]} == {
        ("green", 24, 0),
        ("purple", 0, 12),
        ("red", 4, 12),
        ("yellow", 14, 6),
    }
    assert changed.accuracy_after == 1 and (recipe != "fast" or changed.accuracy_before < 0.95)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "nothing to change"),
        ({"rename": {"blu": "sea"}}, "did you mean 'blue'"),
        ({"rename": {"blue": "Red"}}, "Red"),
        ({"remove": "gone.png"}, "no class or image"),
        ({"remove": ["blue", "green", "red"]}, "at least two"),
    ],
)
def test_refusals_leave_nothing(model_folder, tmp_path, options, cause):
    with pytest.raises(ltood.LtoodError, match=cause):
        ltood.edit(model_folder, tmp_path / "m", **options)
    assert not list(tmp_path.iterdir())


def test_add_learns_images_that_only_calibrated(own_model, data, tmp_path):
    ltood.calibrate(own_model, data.val)
    some = shutil.copytree(data.val / "red", tmp_path / "some/red").parent
    for name, given in (("all", data.val), ("part", some)):
        assert len(ltood.add(own_model, given, tmp_path / name).predictors[0].index.labels) == 82 + 60


@pytest.mark.parametrize(("spoilt", "chance"), [(0, False), (2, True), (8, False)])
def test_a_small_change_in_accuracy_is_called_chance(model, spoilt, chance, monkeypatch):
    labels = {str(number): "blue" for number in range(20)}
    guesses = iter([labels, labels | {str(number): "red" for number in range(spoilt)}])
    monkeypatch.setattr("ltood.workflows.changes._held_out", lambda model: (labels, next(guesses)))
    assert changes(model, model).within_noise == chance
