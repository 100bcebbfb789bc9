import os
import shutil
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import toy
from live import eventually

import ltood
from ltood.storage.results import read_rows
from ltood.workflows import watch, watch_arrivals


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(watch_arrivals, "TICK_MS", 20)
    monkeypatch.setattr(watch, "SECONDS_TO_SETTLE", 0.05)
    monkeypatch.setattr(watch, "SECONDS_TO_GIVE_UP", 0.1)


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    return tmp_path / "inbox"


@contextmanager
def watching(model, inbox, out, options=None, **more):
    """Gives a function that waits for the row of a file."""
    stop, shown = threading.Event(), []

    def run():
        with ltood.selecting(exclude="*_mask.png"):
            watch.watch(model, inbox, out, options or ltood.Options(), stop, show=shown.append, **more)

    def row_of(name, **cells):
        wanted = lambda row: row["path"].endswith(name) and cells.items() <= row.items()  # noqa: E731
        return eventually(lambda: (running.done() and running.result()) or next(filter(wanted, shown), None))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        try:
            yield row_of
        finally:
            stop.set()
    running.result()


def verdicts(out, inbox):
    return sorted((os.path.relpath(row["path"], inbox), row["label"] or row["status"]) for row in read_rows(out))


def test_marked_images_are_sorted_for_review(model, inbox, tmp_path):
    options = ltood.Options(keep=1, max_error=0.001, pass_class="red")
    with watching(model, inbox, tmp_path / "rows.csv", options, sort_into=tmp_path / "sorted") as row_of:
        for name in ("red", "blue"):
            toy.picture(name).save(inbox / f"{name}.png")
            row_of(f"{name}.png", review=name == "red")
    assert {(one.parent.name, one.stem) for one in tmp_path.glob("sorted/*/*")} == {("review", "red"), ("blue", "blue")}


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_each_picture_gets_one_row(model, inbox, tmp_path, name):
    out, odd = tmp_path / name, os.fsdecode(b"caf\xe9.png")
    with watching(model, inbox, out, sort_into=tmp_path / "sorted") as row_of:
        toy.picture("red").save(inbox / "a.png")
        row_of("a.png")
        for ignored in (".hidden.png", "a_mask.png", "a.txt"):
            shutil.copy(inbox / "a.png", inbox / ignored)
        (inbox / "a.png").touch()
        (inbox / "late.png").write_bytes((inbox / "a.png").read_bytes()[:500])
        (inbox / "bad.png").write_text("no picture")
        toy.write_classes(tmp_path / "day", {"white": 1}).rename(inbox / "day")
        row_of("0.png"), row_of("bad.png"), row_of("late.png", status="error")
        shutil.copy(inbox / "a.png", inbox / "late.png")
        row_of("late.png", label="red")
        toy.picture("blue").save(inbox / "a.png")  # the camera's counter has gone round
        row_of("a.png", label="blue")
        toy.picture("green").save(inbox / odd)
        row_of(odd)
    expected = [("a.png", "blue"), ("a.png", "red"), ("bad.png", "error"), (odd, "green")]
    expected += [("day/white/0.png", "unknown"), ("late.png", "red")]
    assert verdicts(out, inbox) == expected
    assert sorted(os.listdir(tmp_path / "sorted/red")) == ["a.png", "late.png"]

    out.write_bytes(out.read_bytes()[:-9])  # a crash tore the last row
    (link := tmp_path / "link").symlink_to(inbox)
    toy.picture("red", 1).save(inbox / "z.png")
    with watching(model, link, out) as row_of:
        row_of("z.png"), row_of(odd)
    assert verdicts(out, inbox) == [*expected, ("z.png", "red")]


def test_an_unfinished_file_is_waited_for(model, inbox, data, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "SECONDS_TO_GIVE_UP", 600)
    content = (data.test / "red/100.png").read_bytes()
    with watching(model, inbox, tmp_path / "rows.csv") as row_of, open(inbox / "a.png", "wb", buffering=0) as slow:
        slow.write(content[:500])
        toy.picture("blue").save(inbox / "b.png")
        row_of("b.png")
        slow.write(content[500:])
        assert row_of("a.png")["label"] == "red"


def test_after_a_kill_every_file_has_one_row(model_folder, model, inbox, data, tmp_path):
    for copy in range(4):
        shutil.copytree(data.train, inbox / str(copy))
    command = toy.command("watch", model_folder, "inbox", "--out", out := tmp_path / "rows.csv")
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        child.stdout.readline()
        child.kill()
    toy.picture("red").save(inbox / "z.png")
    with watching(model, inbox, out) as row_of:
        row_of("z.png")
    assert Counter(row["path"] for row in read_rows(out)) == Counter(map(str, inbox.rglob("*.png")))


def test_it_adds_only_to_a_table_of_its_own_kind(cli, model_folder, model, inbox, tmp_path):
    (labels := tmp_path / "labels.csv").write_text("path,label\na.png,red")
    assert "not a table of scores" in cli("watch", model_folder, inbox, "--out", labels).err
    assert labels.read_text() == "path,label\na.png,red"
    with watching(model, inbox, out := tmp_path / "rows.csv"):
        eventually(lambda: out.exists() and out.read_text())
        assert "another ltood run" in cli("watch", model_folder, inbox, "--out", out).err
    assert "other columns" in cli("watch", model_folder, inbox, "--out", out, "--top", 2).err
    assert "no such file or folder" in cli("watch", model_folder, tmp_path / "gone", "--out", out).err
