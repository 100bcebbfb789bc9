import shutil

import numpy as np
import pytest
import toy

import ltood


def test_known_images_are_named_and_new_ones_are_rejected(model, data):
    known, new = model.score(data.test), model.score(data.new)
    accepted = [result for result in known if result.status == "known"]
    assert len(accepted) >= 34
    assert all(f"/{result.label}/" in result.path for result in accepted)
    assert all((result.status, result.label, result.confidence) == ("unknown", None, None) for result in new)
    assert all(
        result.p_value > 0 and (result.p_value <= 1 - 0.95) == (result.status == "unknown") for result in known + new
    )
    assert {result.status for result in model.score(data.new, keep=1)} == {"known"}


@pytest.mark.parametrize("folder", ["model_folder", "pascl_folder"])
def test_the_auxiliary_branch_sees_accepted_images_only(folder, request, data):
    model, rows = ltood.load(request.getfixturevalue(folder)), []
    branch = model.predictors[0].branches.auxiliary.branch
    branch.register_forward_pre_hook(lambda module, inputs: rows.append(len(inputs[0])))
    results = model.score([data.test, data.new], keep=0.7)
    assert 0 < sum(rows) == sum(result.status == "known" for result in results) < len(results)
    rows.clear()
    model.score([result.path for result in results if result.status == "unknown"], keep=0.7, views=2)
    assert not rows


def test_a_score_does_not_depend_on_the_other_images(model, data):
    together = model.score([data.test, data.new])[::9]
    alone = [model.score(result.path)[0].ood_score for result in together]
    assert alone == pytest.approx([result.ood_score for result in together], abs=1e-4)


def test_a_bad_input_is_an_error_row_in_its_place(model, tmp_path):
    inputs = [toy.picture("red", 1), tmp_path / "gone.png", np.zeros((3, 9, 9)), toy.picture("blue", 1)]
    results = model.score(inputs, keep=1)
    assert [result.label or result.status for result in results] == ["red", "error", "error", "blue"]
    assert "channels last" in results[2].error
    assert model.score([]) == []
    assert model.embed([inputs[0], inputs[3]]).shape == (2, 64)
    with pytest.raises(ltood.LtoodError, match="gone.png"):
        model.embed(inputs)


@pytest.mark.parametrize(
    "options", [{"prior": "train"}, {"prior": "estimate"}, {"prior": "online"}, {"coverage": 0.9}, {"views": 14}]
)
def test_options_leave_the_gate_alone(model, data, options):
    plain, changed = model.score([data.test, data.new]), model.score([data.test, data.new], **options)
    assert [(one.path, one.status) for one in plain] == [(one.path, one.status) for one in changed]
    assert [one.ood_score for one in plain] == pytest.approx([one.ood_score for one in changed], abs=1e-4)
    assert plain != changed


def test_a_given_prior_reweighs_the_probabilities(model):
    def chances(**options):
        result = model.score(toy.picture("purple"), keep=1, top=9, **options)[0]
        return dict([(result.label, result.confidence), *result.alternatives])

    plain, tilted = chances(), chances(prior={"blue": 1, "green": 0, "red": 50, "yellow": 1})
    assert list(plain.values()) == sorted(plain.values(), reverse=True)
    assert sum(plain.values()) == pytest.approx(1)
    assert tilted["red"] / tilted["blue"] == pytest.approx(50 * plain["red"] / plain["blue"])
    assert tilted["green"] == 0


def test_label_sets_grow_with_coverage_and_are_empty_when_rejected(model, data):
    for result in model.score([data.test, data.new], coverage=0.8):
        assert result.candidates == ((result.label,) if result.label else ())
    assert sorted(model.score(toy.picture("red", 1), keep=1, coverage=1)[0].candidates) == model.classes


def test_estimated_counts_come_from_accepted_images(model, data, tmp_path):
    shutil.copytree(data.test / "red", tmp_path / "red")
    result = model.evaluate(tmp_path, data.new, prior="estimate", keep=1, coverage=0.9, top=2)
    assert result.estimated_counts == pytest.approx({"blue": 0, "green": 0, "red": 10, "yellow": 0}, abs=0.5)
    assert (result.coverage, result.top_accuracy) == (1, {2: 1})


def test_evaluation_matches_classes_by_name(model, data, tmp_path, notes):
    shutil.copytree(data.test / "yellow", tmp_path / "yellow")
    shutil.copytree(data.new / "purple", tmp_path / "purple")
    result = model.evaluate(tmp_path)
    assert (result.images, result.balanced_accuracy) == (10, 1)
    assert result.groups["many"] is None and result.groups["few"].classes == 1
    assert result.ood["unseen classes"].auroc == 1
    assert "never saw them: purple" in notes[0]


def test_testing_on_training_images_is_pointed_out(model, data, notes):
    model.evaluate(data.train)
    assert any("82 test images are copies" in note for note in notes)
