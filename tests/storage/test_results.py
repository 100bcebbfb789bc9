import csv
import json
import os

import pytest
import toy

import ltood
from ltood import events
from ltood.storage.results import write_csv
from ltood.storage.sorting import sorting
from ltood.workflows.score_files import score_files


def interrupt_at(images):
    def listen(event):
        if isinstance(event, events.Progress) and event.done == images:
            raise KeyboardInterrupt

    return listen


@pytest.mark.parametrize(("name", "prior"), [("a.csv", "uniform"), ("a.jsonl", "train"), ("a.csv", "online")])
def test_an_interrupted_run_resumes_with_no_row_lost_or_doubled(model, data, tmp_path, name, prior):
    images, options, out = [data.test, data.new], ltood.Options(prior=prior), tmp_path / name
    score_files(model, images, options, whole := tmp_path / f"whole-{name}")
    with pytest.raises(KeyboardInterrupt), events.listening(interrupt_at(25)):
        score_files(model, images, options, out)
    assert not out.exists()
    with open(f"{out}.partial", "a") as journal:
        journal.write('{"path": "torn')
    if prior != "online":
        with pytest.raises(ltood.LtoodError, match="cannot resume"):
            score_files(model, images, ltood.Options(keep=0.5), out, resume=True)
    seen = []
    with events.listening(seen.append):
        tally = score_files(model, images, options, out, resume=True)
    assert (seen[0].done, tally.statuses.total()) == (0 if prior == "online" else 25, 64)
    assert [line.split(",")[:3] for line in out.open()] == [line.split(",")[:3] for line in whole.open()]
    assert len(os.listdir(tmp_path)) == 2


def test_names_stay_text(tmp_path):
    rows = [{"path": name, "label": name, "sets": [name, "b"]} for name in ("=1+1", "@x", "-1", "+a", 'a,"b"\n')]
    write_csv(tmp_path / "a.csv", ["path", "label", "sets"], rows)
    with open(tmp_path / "a.csv", newline="") as file:
        assert list(csv.reader(file))[1:] == [
            ["./=1+1", "'=1+1", "'=1+1|b"],
            ["./@x", "'@x", "'@x|b"],
            ["./-1", "-1", "'-1|b"],
            ["./+a", "'+a", "'+a|b"],
            ['a,"b"\n', 'a,"b"\n', 'a,"b"\n|b'],
        ]


def test_json_lines_carries_any_file_name(model, tmp_path):
    toy.picture("red").save(path := os.fsdecode(bytes(tmp_path) + b"/=caf\xe9\n.png"))
    score_files(model, [tmp_path], ltood.Options(keep=1, coverage=0.9), tmp_path / "a.jsonl")
    row = json.loads((tmp_path / "a.jsonl").read_text())
    assert (row["path"], row["candidates"]) == (path, ["red"])


@pytest.mark.parametrize("link", [False, True])
def test_sorting_stays_inside_and_overwrites_nothing(data, tmp_path, link):
    labels, root = ["../up", "/etc", "..", "Unknown", "a/b", "a_b", "x" * 400], tmp_path / "sorted"
    sources = [str(data.train / name / "0.png") for name in ("red", "blue", "red")]
    with sorting(root, [data.train], link, {}, labels) as sorter:
        for label in [*labels, None]:
            for source in sources:
                sorter.place(source, label)
    assert os.listdir(tmp_path) == ["sorted"]
    assert len(list(root.glob("*/"))) == len(labels) + 1
    for folder in root.glob("*/"):
        assert sorted(toy.snapshot(folder).values()) == sorted(toy.Path(source).read_bytes() for source in sources[:2])
        assert all(file.is_symlink() == link for file in folder.iterdir())


def test_sorting_into_the_folder_being_read_is_refused(own_data):
    with pytest.raises(ltood.LtoodError, match="inside"), sorting(own_data / "sorted", [own_data], False, {}):
        pass
