import csv
import os
import socket
import subprocess
import sys

import pytest
import toy

import ltood


def torchrun(*words):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} -m ltood"
    command = [sys.executable, *launcher.split(), *map(str, words)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=300, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )


@pytest.mark.parametrize(("recipe", "extra"), [("pascl", {"aux_epochs": 1}), ("scratch", {"rotation_weight": 1})])
def test_two_processes_train_the_model_that_one_does(data, tmp_path, monkeypatch, recipe, extra):
    monkeypatch.setenv("LTOOD_FP32", "1")
    settings = toy.TUNED | {"epochs": 2, "batch_size": 15, "optimizer": "sgd", "lr": 0.002} | extra
    single = ltood.train(data.train, tmp_path / "one", recipe=recipe, settings=settings, outliers=data.outliers)
    options = ["--recipe", recipe, "--outliers", data.outliers, *toy.as_options(settings)]
    done = torchrun("train", data.train, "--out", tmp_path / "two", *options)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("held-out images") == 1
    assert sorted(os.listdir(tmp_path)) == ["one", "two"]
    assert ltood.load(tmp_path / "two").embed(data.test) == pytest.approx(single.embed(data.test), abs=0.01)


def test_two_processes_tune_the_backbone_that_one_does(data, tmp_path, monkeypatch):
    monkeypatch.setenv("LTOOD_FP32", "1")
    settings = toy.FROZEN | {"tuned_blocks": 2, "tuning_steps": 10, "backbone_lr": 1e-3}
    single = ltood.train(data.train, tmp_path / "one", settings=settings)
    done = torchrun("train", data.train, "--out", tmp_path / "two", *toy.as_options(settings))
    assert done.returncode == 0, done.stderr
    assert sorted(os.listdir(tmp_path)) == ["one", "two"]
    double = ltood.load(tmp_path / "two")
    assert double.predictors[0].config == single.predictors[0].config and double.members[0].record.tuned_on
    assert double.embed(data.test) == pytest.approx(single.embed(data.test), abs=0.05)


def test_two_processes_score_every_image_once(model, model_folder, data, tmp_path):
    images = [data.test, data.new, data.train / "blue", data.train / "red/0.png"]
    done = torchrun("score", model_folder, *images, "--prior", "estimate", "--out", tmp_path / "scores.csv")
    assert done.returncode == 0, done.stderr
    rows, expected = (
        list(csv.DictReader((tmp_path / "scores.csv").read_text().splitlines())),
        model.score(images, prior="estimate"),
    )
    confidences = [float(row["confidence"]) for row in rows if row["label"]]

    def doubts(values):
        return [1 - value for value in values if value]

    assert doubts(confidences) == pytest.approx(doubts(one.confidence for one in expected), rel=0.02)
    assert doubts(confidences) != pytest.approx(doubts(one.confidence for one in model.score(images)), rel=0.02)
    assert [(row["path"], row["label"]) for row in rows] == [(one.path, one.label or "") for one in expected]
    assert [float(row["ood_score"]) for row in rows] == pytest.approx([one.ood_score for one in expected], abs=0.01)


def test_the_online_prior_is_refused_on_several_processes(model, data, monkeypatch):
    monkeypatch.setattr("ltood.system.distributed.size", lambda: 2)
    with pytest.raises(ltood.LtoodError, match="torchrun"):
        model.score(data.test, prior="online")
