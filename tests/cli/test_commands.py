import csv
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import toy

import ltood
from ltood.training.batches import Batches

TINY = toy.as_options(toy.FROZEN)


def test_demo_from_end_to_end(tmp_path):
    done = toy.run("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"balanced accuracy ([\d.]+)%", done.stdout)[1]) > 85
    assert float(re.search(r"unknown +180 +([\d.]+)", done.stdout)[1]) > 80
    score, review = map(shlex.split, done.stderr.split("Next: ltood ")[1:])
    scored = toy.run(*score, cwd=tmp_path)
    assert scored.returncode == 0 and scored.stdout.count(".png") == 180
    assert review[0] == "review" and all((tmp_path / word).is_dir() for word in review[1 : review.index("--out")])


def test_a_stray_rank_variable_silences_nothing(cli, model_folder, data, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "3")
    assert "balanced accuracy" in cli("eval", model_folder, data.test, "--json", tmp_path / "figures.json").out
    assert json.loads((tmp_path / "figures.json").read_text())["balanced_accuracy"] > 0.9


def test_train_score_eval_report(cli, own_data, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (own_data / "red/broken.jpg").touch()
    trained = cli("train", "train", "--out", "model", *TINY)
    assert trained.status == 3 and "train/red/broken.jpg" in trained.out and "82 in all" in trained.out
    assert "Related images" in trained.err and re.search(r"Expect \d+ to \d+% on new images", trained.out)

    scored = cli("score", "model", "train/red", data.new, "--out", "scores.csv", "--top", 2, "--sort-into", "sorted")
    assert scored.status == 3 and "ltood calibrate" in scored.out
    rows = list(csv.DictReader(Path("scores.csv").read_text().splitlines()))
    assert list(rows[0])[:7] == ["path", "status", "label", "confidence", "ood_score", "p_value", "error"]
    assert len(rows) == 37 and all(os.path.exists(row["path"]) for row in rows)
    assert (rows[12]["status"], rows[12]["error"]) == ("error", "the file is empty")
    assert len(os.listdir("sorted/unknown")) == sum(row["status"] == "unknown" for row in rows) >= 24
    assert "37 images" in cli("report", "scores.csv").out
    assert "calibrate" not in cli("score", "model", data.test).out

    measured = cli("eval", "model", data.test, "--ood", data.new, "--json", "a.json", "--markdown", "a.md")
    assert measured.status == 0 and json.loads(Path("a.json").read_text())["groups"]["many"] is None
    assert "FPR95: known rejected" in measured.out and "| few (under 20) | 2 | 100.0 |" in Path("a.md").read_text()
    assert cli("report", "a.json").out == measured.out
    assert "similarity within a class" in cli("report", "model").out

    compared = cli("compare", data.train, "--vary", "score=msp,ncm", *TINY, "--json", "b.json")
    assert compared.status == 0 and cli("report", "b.json").out == compared.out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train missing --out m", "no such file"),
        ("train empty --out m", "no labelled images"),
        ("train one --out m", "only one class"),
        ("train singles --out m --set weights=random --set backbone=test_vit", "held out"),
        ("train {train} --out m --set backbone=resnet81", "did you mean 'resnet18'"),
        ("train {train} --out m --set backbone=hf-hub:some/code", "unknown backbone"),
        ("train {train} --out m --set weights=none.pt", "no such weights file"),
        ("train {train} --out m --device cuda", "--device cpu"),
        ("train {train} --out m --outliers empty", "no images"),
        ("score empty {train}", "not an ltood model"),
        ("score {model} missing", "no such file"),
        ("score {model} {train} --out a.xlsx", "ends in .csv or .jsonl"),
        ("score {model} {train} --keep 0", "above 0"),
        ("score {model} {train} --views 3", "1, 2 or 14"),
        ("score {model} {train} --prior estimat", "did you mean 'estimate'"),
        ("eval {model} one", "matched by name"),
        ("report one/white/0.png", "not a file that ltood"),
        ("demo --out one", "holds other files"),
    ],
)
def test_bad_input_gives_one_line_and_leaves_nothing(cli, data, model_folder, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    toy.write_classes(Path("one"), {"white": 3})
    toy.write_classes(Path("singles"), {"red": 1, "blue": 1})
    done = cli(*words.format(train=data.train, model=model_folder).split())
    assert (done.status, done.out) == (1, "")
    assert done.err.splitlines()[-1].startswith("Error: ") and cause in done.err.splitlines()[-1]
    assert sorted(os.listdir()) == ["empty", "one", "singles"]


def test_a_failed_download_gives_one_line(data, tmp_path):
    done = toy.run(
        "train",
        data.train,
        "--out",
        tmp_path / "m",
        "--recipe",
        "fast",
        env=os.environ | {"HF_HOME": str(tmp_path / "hub")},
    )
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "--set weights=FILE" in done.stderr
    assert not list(tmp_path.glob("m*"))


@pytest.mark.parametrize(
    ("words", "status"), [("--help", 0), ("score --help", 0), ("train a --out b --set c", 2), ("score", 2)]
)
def test_help_and_usage_errors_import_no_heavy_library(words, status):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ltood", *words.split()], capture_output=True, text=True
    )
    assert done.returncode == status
    assert not re.search(r"\| +(torch|numpy)$", done.stderr, re.MULTILINE)


def test_ctrl_c_prints_the_command_that_continues(cli, data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        build = Batches.__getitem__
        patch.setattr(Batches, "__getitem__", lambda *given: signal.raise_signal(signal.SIGINT) or build(*given))
        stopped = cli("train", data.train, "--out", tmp_path / "my model", *TINY)
    assert stopped.status == 130
    resumed = cli(*shlex.split(stopped.err.split("Continue with: ltood ")[1]))
    assert resumed.status == 0 and "Continuing" in resumed.err


def test_a_closed_pipe_ends_quietly(model_folder, data):
    process = subprocess.Popen(
        toy.command("score", model_folder, data.test), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_names_stay_text_in_the_terminal(cli, own_data, tmp_path):
    name = "[bold]:smile:\x1b[2J"
    (own_data / "red").rename(own_data / name)
    ltood.train(own_data, tmp_path / "model", settings=toy.FROZEN)
    image = own_data / name / "0.png"
    for words in (("score", tmp_path / "model", image), ("explain", tmp_path / "model", image), ("inspect", own_data)):
        shown = cli(*words).out
        assert "[bold]:smile:\\x1b[2J" in shown and "\x1b" not in shown
    assert "\x1b" not in cli("score", tmp_path / name, image).err


def test_the_guides_commands_run(cli, data, tmp_path, monkeypatch):
    """On toy images, with a tiny backbone in place of the download."""
    monkeypatch.chdir(tmp_path)
    Path("photos").symlink_to(data.train)
    Path("test").symlink_to(data.test)
    toy.write_classes(Path("inbox"), {"red": 3, "purple": 12}, start=300)
    toy.picture("purple").save("inbox/odd.jpg")
    guide = (Path(__file__).parents[2] / "docs/guide.md").read_text()
    lines = [line for block in re.findall(r"```sh\n(.*?)```", guide, re.DOTALL) for line in block.splitlines()]
    for program, *words in map(shlex.split, lines):
        if program == "ltood":
            extra = TINY if words[0] == "train" else toy.as_options(toy.BACKBONE) if "--deep" in words else []
            assert cli(*words, *extra).status == 0, words
        else:
            subprocess.run([program, *words], check=True)
    assert ltood.load("model-2").score(toy.picture("purple", 1))[0].label == "erythroblast"
    assert Path("model.onnx").stat().st_size > 1e5
