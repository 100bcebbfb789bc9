import shutil

import pytest
import toy

import ltood
from ltood.storage.tensors import tensors_of, to_bytes


def main_weights(folder):
    return to_bytes(tensors_of(ltood.load(folder).predictors[0].branches.main))


def test_classifier_and_score_change_without_stage_1(own_model, data, tmp_path):
    before = main_weights(own_model)
    ltood.stage2(own_model, settings={"classifier": "lws"})
    ltood.index(own_model, settings={"score": "knn", "neighbours": 2})
    assert main_weights(own_model) == before
    settings = toy.FROZEN | {"classifier": "lws", "score": "knn", "neighbours": 2}
    assert ltood.load(own_model).score(data.test) == ltood.train(data.train, tmp_path / "m", settings=settings).score(
        data.test
    )
    with pytest.raises(ltood.LtoodError, match="cannot change loss"):
        ltood.stage2(own_model, settings={"loss": "focal"})


def test_calibrating_on_a_new_camera_restores_the_rate(own_model, data, tmp_path):
    for name in ("val", "test"):
        for file in shutil.copytree(getattr(data, name), tmp_path / name).glob("*/*.png"):
            toy.Image.open(file).point(lambda value: value * 0.75).save(file)
    assert ltood.load(own_model).evaluate(tmp_path / "test").rejected > 0.5
    ltood.calibrate(own_model, tmp_path / "val")
    ltood.calibrate(own_model)
    assert ltood.load(own_model).evaluate(tmp_path / "test").rejected < 0.15


def test_a_pascl_model_finds_its_images_by_content(own_data, data, tmp_path):
    folder = tmp_path / "model"
    trained = ltood.train(own_data, folder, recipe="pascl", settings=toy.TUNED, outliers=data.outliers)
    moved = own_data.rename(tmp_path / "moved")
    with pytest.raises(ltood.LtoodError, match="needs its training images"):
        ltood.stage2(folder)
    assert ltood.stage2(folder, moved).score(data.test) == trained.score(data.test)
    with pytest.raises(ltood.LtoodError, match="ltood train"):
        ltood.add(folder, data.new, tmp_path / "new")


@pytest.mark.parametrize(("recipe", "settings"), [("fast", toy.FROZEN), ("finetune", toy.TUNED | toy.BACKBONE)])
def test_add_needs_no_old_images_and_leaves_the_first_model(own_data, data, tmp_path, recipe, settings):
    ltood.train(own_data, tmp_path / "old", recipe=recipe, settings=settings, outliers=data.outliers)
    shutil.rmtree(own_data)
    before, more = toy.snapshot(tmp_path / "old"), toy.write_classes(tmp_path / "more", {"purple": 8, "yellow": 9})
    ltood.add(tmp_path / "old", more, tmp_path / "new")
    model = ltood.load(tmp_path / "new")
    assert dict(zip(model.classes, model.counts)) == toy.SIZES | {"purple": 8, "yellow": 9}
    assert {one.label for one in model.score([toy.picture("purple", n) for n in range(50, 55)], keep=1)} == {"purple"}
    assert model.evaluate(data.test).balanced_accuracy > 0.95
    with pytest.raises(ltood.LtoodError, match="that this command reads"):
        ltood.add(tmp_path / "old", more, tmp_path / "old", overwrite=True)
    assert toy.snapshot(tmp_path / "old") == before


def test_an_ensemble_of_different_networks(model_folder, pascl_folder, data, tmp_path):
    members = [model_folder, pascl_folder]
    ltood.ensemble(members, tmp_path / "both", val=data.val)
    both = ltood.load(tmp_path / "both")
    result = both.evaluate(data.test, data.new, coverage=0.9)
    assert result.balanced_accuracy > 0.9 and result.ood["new"].auroc > 0.9 and len(both.calibration.scores) == 60
    why = ltood.explain(both, toy.picture("red", 1))
    assert sum(why.parts.values()) == pytest.approx(why.result.ood_score, abs=1e-3)
    for action in (ltood.stage2, lambda folder: ltood.export_onnx(both, folder / "a.onnx")):
        with pytest.raises(ltood.LtoodError, match="ensemble"):
            action(tmp_path / "both")
    with pytest.raises(ltood.LtoodError, match="not used in training"):
        ltood.ensemble(members, tmp_path / "leaky", val=data.train)


def test_without_validation_an_ensemble_keeps_the_first_gate(model, model_folder, pascl_folder, data, tmp_path, notes):
    joined = ltood.ensemble([model_folder, pascl_folder, model_folder], tmp_path / "all", vote="mode")
    assert "first model's gate" in notes[0]
    verdicts = [[(one.p_value, one.label) for one in m.score(data.new, keep=1)] for m in (joined, model)]
    assert verdicts[0] == verdicts[1]  # and two votes beat one
    with pytest.raises(ltood.LtoodError, match="no label sets"):
        joined.score(data.test, coverage=0.9)


def test_members_must_have_the_same_classes(model_folder, data, tmp_path):
    ltood.add(model_folder, data.new, tmp_path / "more")
    with pytest.raises(ltood.LtoodError, match="differ in the classes purple, white"):
        ltood.ensemble([model_folder, tmp_path / "more"], tmp_path / "both")
