import os
import signal
import subprocess
import time

import pytest
import toy

import ltood
from ltood import events
from ltood.training import checkpoint

RUNS = {
    "fast": toy.FROZEN | {"average": 0.9, "contrastive": "kcl"},
    "scratch": toy.TUNED | {"augment": "curriculum", "sampler": "progressive"},
}


class Killed(BaseException):
    pass


def at(task, step, action):
    return lambda event: action() if event == events.Progress(task, step, getattr(event, "total", 0)) else None


def kill():
    raise Killed


@pytest.mark.parametrize(
    ("recipe", "task", "step"),
    [("fast", "Reading images", 9), ("fast", "Fold 2 of 4", 7), ("scratch", "Stage 1", 7), ("scratch", "Stage 2", 2)],
)
def test_resuming_gives_the_same_model(data, tmp_path, monkeypatch, recipe, task, step):
    options = {"recipe": recipe, "settings": RUNS[recipe], "outliers": data.outliers}
    ltood.train(data.train, tmp_path / "whole", **options)
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    with pytest.raises(Killed):
        ltood.train(data.train, tmp_path / "broken", progress=at(task, step, kill), **options)
    assert not (tmp_path / "broken").exists()
    seen = []
    ltood.train(data.train, tmp_path / "broken", resume=True, progress=seen.append, **options)
    assert toy.snapshot(tmp_path / "broken") == toy.snapshot(tmp_path / "whole")
    assert sorted(os.listdir(tmp_path)) == ["broken", "whole"]
    assert step != 7 or next(event.done for event in seen if getattr(event, "task", "") == task) == 7


def test_a_killed_process_resumes(data, tmp_path):
    settings = toy.FROZEN | {"steps": 200}
    process = subprocess.Popen(
        toy.command("train", data.train, "--out", tmp_path / "broken", *toy.as_options(settings))
    )
    while process.poll() is None and not (tmp_path / "broken.partial/main.safetensors").exists():
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    for name in ("broken", "whole"):
        ltood.train(data.train, tmp_path / name, settings=settings, resume=True)
    assert toy.snapshot(tmp_path / "broken") == toy.snapshot(tmp_path / "whole")


def test_ctrl_c_saves_and_changes_are_refused(own_data, tmp_path):
    out, settings = tmp_path / "model", toy.FROZEN
    with pytest.raises(KeyboardInterrupt):
        ltood.train(
            own_data, out, settings=settings, progress=at("Stage 1", 5, lambda: signal.raise_signal(signal.SIGINT))
        )
    saved = toy.snapshot(tmp_path / "model.partial")
    assert "main.safetensors" in saved
    with pytest.raises(ltood.LtoodError, match="changed since then: lr"):
        ltood.train(own_data, out, settings=settings | {"lr": 0.5}, resume=True)
    toy.picture("red", 77).save(own_data / "red/0.png")
    with pytest.raises(ltood.LtoodError, match="changed since then: data"):
        ltood.train(own_data, out, settings=settings, resume=True)
    with pytest.raises(ltood.LtoodError, match="unfinished run"):
        ltood.train(own_data, out, settings=settings)
    assert toy.snapshot(tmp_path / "model.partial") == saved


def test_resume_neither_repeats_nor_replaces_a_finished_model(data, own_model, notes):
    ltood.train(data.train, own_model, settings=toy.FROZEN, resume=True)
    assert "already finished" in notes[-1]
    with pytest.raises(ltood.LtoodError, match="--overwrite"):
        ltood.train(data.train, own_model, settings=toy.FROZEN, seed=1, resume=True)
