import shlex
import shutil

import pytest
import toy
from rights import unprivileged

import ltood
from ltood.workflows import compare as comparison

SETTINGS = toy.BACKBONE | {"steps": 10, "folds": 2}


@pytest.fixture
def trainings(monkeypatch):
    calls, train = [], comparison.train_stage1
    monkeypatch.setattr(comparison, "train_stage1", lambda *a, **k: calls.append(a[1:]) or train(*a, **k))
    return calls


def test_variants_share_stage_1_and_the_winners_command_runs(data, trainings, cli, tmp_path, monkeypatch):
    vary = {"classifier": ["main", "ncm"], "loss": ["ce", "focal"]}
    result = ltood.compare(data.train, vary, settings=SETTINGS | {"lr": 1e-5}, ood=data.new, test=data.test, seeds=2)
    assert len(trainings) == 4
    accuracies = [variant.balanced for variant in result.variants]
    assert accuracies == sorted(accuracies, reverse=True)
    assert result.variants[-1].settings == {"classifier": "main", "loss": "ce"}  # an untrained linear classifier
    assert result.variants[1].within_noise and result.variants[0].auroc > 0.9
    monkeypatch.chdir(tmp_path)
    assert cli(*shlex.split(result.command)[1:]).status == 0
    assert ltood.load("model").predictors[0].config.classifier == result.variants[0].settings["classifier"]


def test_an_interrupted_comparison_continues(data, trainings):
    def interrupt(event):
        if getattr(event, "task", "") == "Comparing" and event.done == 2:
            raise KeyboardInterrupt

    vary = {"sampler": ["instance", "class", "sqrt"]}
    with pytest.raises(KeyboardInterrupt):
        ltood.compare(data.train, vary, settings=SETTINGS, progress=interrupt)
    assert len(ltood.compare(data.train, vary, settings=SETTINGS).variants) == len(trainings) == 3


def test_a_read_only_cache_folder_only_costs_time(model_folder, data, open_folder, monkeypatch, notes):
    images = shutil.copytree(data.train, open_folder / "data")
    (cache := open_folder / "cache").mkdir(mode=0o555)
    monkeypatch.setenv("LTOOD_CACHE_DIR", str(cache))
    with unprivileged():
        assert len(ltood.compare(images, {"score": ["plda", "ncm"]}, settings=SETTINGS).variants) == 2
    assert any("it must start again" in note for note in notes)


def test_an_impossible_variant_is_refused_before_any_training(data, trainings):
    with pytest.raises(ltood.LtoodError, match="backbone that trains"):
        ltood.compare(data.train, {"augment": ["none", "cmo"]}, recipe="fast", settings=SETTINGS)
    assert not trainings


def test_a_gap_is_noise_until_enough_images_show_it():
    def run(accuracy, images):
        return [comparison.Run(figures={}, class_accuracies=[accuracy] * 10, class_images=[images] * 10, unreadable={})]

    assert comparison._within_noise(run(0.82, 5), run(0.8, 5))
    assert not comparison._within_noise(run(0.82, 500), run(0.8, 500))
