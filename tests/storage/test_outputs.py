import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import toy
from rights import unprivileged

import ltood
from ltood import events
from ltood.storage import outputs
from ltood.storage.atomic import replacing, write_file
from ltood.storage.locks import locked
from ltood.workflows.score_files import score_files


def everything(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def desk(own_model, tmp_path, monkeypatch):
    """A working folder with a model called own."""
    monkeypatch.chdir(tmp_path)
    toy.write_classes(tmp_path / "new", {"red": 2, "blue": 2})
    toy.picture("red").save("a.png")
    Path("labels.csv").write_text("path,label\nnew/red/0.png,red\nnew/blue/0.png,blue\n")
    Path("p.csv").write_text("label,weight\n" + "".join(f"{name},1\n" for name in toy.SIZES))
    Path("notes.md").write_text("# Notes on birds\n\nMine.\n")
    Path("link.csv").symlink_to("p.csv")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("score own new --out labels.csv", "add --overwrite"),
        ("export own --out a.png", "add --overwrite"),
        ("eval own new --markdown notes.md", "add --overwrite"),
        ("compare new --vary loss=ce,focal --json notes.md", "add --overwrite"),
        ("score own new --prior p.csv --out p.csv --overwrite", "an input"),
        ("score own new --prior link.csv --out p.csv --overwrite", "an input"),
        ("inspect labels.csv --json labels.csv --overwrite", "an input"),
        ("inspect labels.csv --html new/red/0.png --overwrite", "an input"),
        ("explain own a.png --html a.png --overwrite", "an input"),
        ("discover own new --out new/red/0.png --overwrite", "an input"),
        ("report own --json own/model.json --overwrite", "part of a model"),
        ("report own --json x --html x", "two outputs"),
        ("report own --json new", "a folder"),
        ("report own --json a.png/x.json", "a.png is a file"),
    ],
)
def test_an_output_destroys_nothing(cli, desk, command, cause):
    before, run = everything(desk), cli(*command.split())
    assert (run.status, run.out, run.err.count("\n")) == (1, "", 1)
    assert cause in run.err
    assert everything(desk) == before


@pytest.mark.parametrize(
    "command",
    [
        "score own new --out a.csv",
        "score own new --out a.jsonl",
        "discover own new --out a.csv --html a.html",
        "inspect new --json a.json",
        "eval own new --json a.json --markdown a.md",
        "report own --json a.json --markdown a.md",
    ],
)
def test_an_output_replaces_an_empty_file_or_its_own_kind(cli, desk, command):
    (last := Path(command.split()[-1])).touch()
    assert [cli(*command.split()).status for _ in range(2)] == [0, 0]
    last.write_text("mine")
    assert (cli(*command.split()).status, last.read_text()) == (1, "mine")
    assert cli(*command.split(), "--overwrite").status == 0
    assert last.read_text() != "mine"
    assert not list(desk.glob(".ltood*"))


@pytest.mark.parametrize(
    "text",
    [
        "# m on test\n\n1,040 known images: accuracy 97.5%, balanced accuracy 97.5%",
        "# Report on m\n\n4 classes of 6 to 40 images, 82 in all.",
        "# Report on s.csv\n\n64 images: 40 known, 24 unknown, 0 unreadable.",
    ],
)
def test_markdown_from_before_it_had_a_mark_is_recognised(tmp_path, text):
    (tmp_path / "a.md").write_text(text)
    assert outputs.MARKDOWN.describes(tmp_path / "a.md")


def test_a_second_run_on_one_table_is_refused(model, data, tmp_path):
    out, refusals = tmp_path / "a.csv", []

    def overlap(event):
        if isinstance(event, events.Progress) and event.done == 5:
            with pytest.raises(ltood.LtoodError, match="another ltood run is writing .*a.csv") as refusal:
                score_files(model, [data.new], ltood.Options(), out)
            refusals.append(refusal)

    with events.listening(overlap):
        score_files(model, [data.test], ltood.Options(), out)
    assert (len(refusals), len(out.read_text().splitlines())) == (1, 41)


def test_a_second_run_on_one_model_is_refused(own_model, model_folder, data, tmp_path):
    new = tmp_path / "new"
    with locked(own_model), locked(new):
        for run in (
            lambda: ltood.index(own_model),
            lambda: ltood.stage2(own_model),
            lambda: ltood.calibrate(own_model, data.val),
            lambda: ltood.train(data.train, new),
            lambda: ltood.add(model_folder, data.new, new),
            lambda: ltood.ensemble([model_folder, model_folder], new),
        ):
            with pytest.raises(ltood.LtoodError, match="another ltood run"):
                run()


WRITE_SLOWLY = """
import sys, pathlib
from ltood.storage.atomic import replacing
from ltood.storage.locks import locked
with locked(sys.argv[1]), replacing(pathlib.Path(sys.argv[1])) as temporary:
    temporary.write_text("half")
    print(flush=True)
    input()
"""


def test_a_killed_run_blocks_nothing_and_the_next_clears_up(tmp_path):
    command = [sys.executable, "-c", WRITE_SLOWLY, out := tmp_path / "a.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with pytest.raises(ltood.LtoodError, match="another"), locked(out):
            pass
        run.kill()
    assert len(os.listdir(tmp_path)) == 2
    with locked(out):
        write_file(out, "whole")
    assert os.listdir(tmp_path) == ["a.csv"]


def test_threads_do_not_share_a_temporary_file(tmp_path):
    together = threading.Barrier(2)

    def write(name):
        with replacing(tmp_path / name) as temporary:
            temporary.write_text(name)
            together.wait(10)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    assert toy.snapshot(tmp_path) == {"a": b"a", "b": b"b"}


def test_a_sorted_folder_stays_with_its_model_and_settings(model, own_model, data, tmp_path):
    def sort(images, model=model, **options):
        score_files(model, [images], ltood.Options(**options), sort_into=tmp_path / "sorted")
        return everything(tmp_path / "sorted")

    before = sort(data.test / "red")
    for other in ({"keep": 0.5}, {"prior": "train"}, {"model": ltood.calibrate(own_model, data.val)}):
        with pytest.raises(ltood.LtoodError, match="sorted before, with another (setting|model)"):
            sort(data.test / "red", **other)
    assert everything(tmp_path / "sorted") == before
    assert len(sort(data.test, top=2)) == len(before) + 30


def test_an_image_that_was_moved_by_hand_is_not_sorted_again(model, data, tmp_path):
    score_files(model, [data.test / "red"], ltood.Options(keep=1), sort_into=tmp_path)
    (tmp_path / "red").rename(tmp_path / "crimson")
    score_files(model, [data.test / "red"], ltood.Options(keep=1), sort_into=tmp_path)
    assert [folder.name for folder in tmp_path.glob("*/")] == ["crimson"]


def test_a_later_discovery_gets_fresh_names(model, data, tmp_path):
    def discover(name):
        return [group.name for group in ltood.discover(model, data.new / name, sort_into=tmp_path).groups]

    monday, before = discover("white"), toy.snapshot(tmp_path / "group-01")
    tuesday = discover("purple")
    assert tuesday and not set(monday) & set(tuesday)
    assert discover("white") == monday
    assert toy.snapshot(tmp_path / "group-01") == before


def test_read_only_images_are_sorted(model, open_folder):
    image = toy.write_classes(open_folder / "in", {"red": 1}) / "red/0.png"
    image.chmod(0o444)
    with unprivileged():
        score_files(model, [image], ltood.Options(keep=1), sort_into=open_folder / "out")
    copy = open_folder / "out/red/0.png"
    assert (copy.read_bytes(), copy.stat().st_mtime) == (image.read_bytes(), image.stat().st_mtime)


def test_training_into_a_volume_whose_parent_is_read_only(model_folder, data, open_folder, monkeypatch):
    monkeypatch.setenv("LTOOD_CACHE_MB", "0")
    images, out = shutil.copytree(data.train, open_folder / "data"), open_folder / "parent/volume"
    (out / "lost+found").mkdir(parents=True)
    out.chmod(0o777)
    out.parent.chmod(0o555)
    with unprivileged():
        ltood.train(images, out, settings=toy.FROZEN)
        with pytest.raises(ltood.LtoodError, match="cannot write .*parent/other: Permission denied; change"):
            ltood.train(images, out.with_name("other"), settings=toy.FROZEN)
    assert ltood.load(out).classes == list(toy.SIZES)
    assert not list(out.glob(".*"))


def test_what_may_not_be_read_is_not_called_missing_or_damaged(model, open_folder):
    image = toy.write_classes(open_folder, {"red": 1}) / "red/0.png"
    copy = shutil.copytree(model.folder, open_folder / "model")
    next(copy.glob("0-head*")).chmod(0)
    image.parent.chmod(0)
    with unprivileged():
        assert model.score(image)[0].error == "Permission denied"
        for read in (lambda: ltood.load(copy), lambda: ltood.inspect(image)):
            with pytest.raises(ltood.LtoodError, match=f"cannot read {open_folder}.*: Permission denied"):
                read()
