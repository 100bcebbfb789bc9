import os
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
import toy

import ltood
from ltood.data.labelled import read_labelled
from ltood.web.review_screens import detail
from ltood.workflows.reviewing import decisions, verdicts
from ltood.workflows.reviewing.decisions import Fate
from ltood.workflows.reviewing.order import teaching_order
from ltood.workflows.reviewing.review import reviewing


@contextmanager
def opened(model, images, out, data=None, **options):
    with reviewing(model, images, out, ltood.Options(**options), data) as review:
        review.background.wait()
        assert review.background.failure is None
        yield review


def number(review, ending):
    return next(image for image, path in enumerate(review.ledger.paths) if path.endswith(f"/{ending}"))


def labels_in(out):
    return {os.path.basename(one.path): one.label for one in read_labelled(out)}


def test_piles_follow_the_verdicts(model, data, tmp_path):
    with opened(model, [data.test, data.new], tmp_path / "labels.csv", max_error=0.001, pass_class="red") as review:
        piles = {pile.key: [review.ledger.paths[image] for image in pile.images] for pile, _ in review.piles()}
        alike = review.more_like([number(review, "purple/3.png")]).images[:12]
        assert all("/purple/" in review.ledger.paths[image] for image in alike)
    reds = sorted((one for one in model.score(data.test) if one.label == "red"), key=lambda one: one.confidence)
    assert piles["class:red"] == piles["marked:"] == [one.path for one in reds]
    groups = {f"group:{group.name}": group.paths for group in ltood.discover(model, [data.test, data.new]).groups}
    assert len(groups) >= 2 and groups.items() <= piles.items()
    assert sum(len(paths) for key, paths in piles.items() if key not in ("teach:", "marked:")) == 64


def test_the_scoring_options_outlast_a_new_class(model, data, tmp_path):
    (taxonomy := tmp_path / "kinds.csv").write_text("label,kind\n" + "".join(f"{name},disc\n" for name in toy.SIZES))
    options = {"only": "red,blue", "taxonomy": taxonomy, "group_by": "folder"}
    with opened(model, [data.test, data.new], tmp_path / "labels.csv", **options) as review:
        assert len({row["p_value"] for row in review.seen().verdicts.rows if "/red/" in row["path"]}) == 1
        assert detail(review, number(review, "red/100.png")).note.startswith("label: red; group: ")
        assert review.seen().claim(number(review, "green/100.png"), "")[:2] == (None, "green")
        review.act("label", [number(review, f"purple/{k}.png") for k in range(8)], "", "purple")
        review.teach()
        review.background.wait()
        assert {pile.name for pile, _ in review.piles() if pile.kind == "class"} == {"red", "blue", "purple"}


def test_decisions_are_a_label_table_that_survives_a_restart_and_an_editor(model, tmp_path):
    names = ["=a.png", " b, é.png", "c.png", "d.png", "line\nbreak.png"]
    for seed, name in enumerate(names):
        toy.picture("red", seed).save(tmp_path / name)
    (tmp_path / "link.png").symlink_to("c.png")
    (tmp_path / "bad.png").write_text("no picture")
    toy.picture("blue").save(other := tmp_path / ".other.png")
    (out := tmp_path / "labels.csv").write_text("path;label\n.other.png;blue\n")
    with opened(model, [tmp_path], out) as review:
        a, b, c, d, broken, bad = (number(review, name) for name in [*names, "bad.png"])
        assert len(review.ledger.paths) == 6
        assert review.act("label", [a, b, bad], "", " +ve ") == [a, b]
        review.act("confirm", [c], "")
        review.act("discard", [c, d], "")
        assert labels_in(out) == {other.name: "blue", "=a.png": "+ve", " b, é.png": "+ve"}
        assert "'+ve" in out.read_text()
        review.undo()
        out.write_text(out.read_text().replace("blue", "green"))
        review.act("discard", [bad], "")
        for label, image, cause in (("Red", d, "two ways"), (" ", d, "a name"), ("red", broken, "rename the file")):
            with pytest.raises(ltood.LtoodError, match=cause):
                review.act("label", [image], "", label)
    assert labels_in(out) == {other.name: "green", "=a.png": "+ve", " b, é.png": "+ve", "c.png": "red"}
    with opened(model, [tmp_path], out) as review:
        expected = ["+ve", "+ve", "red", Fate.OPEN, Fate.DISCARDED]
        assert [review.ledger.decision(image) for image in (a, b, c, d, bad)] == expected


def test_a_failed_write_changes_nothing(model, data, tmp_path, monkeypatch):
    write_file, out = decisions.write_file, tmp_path / "labels.csv"

    def full_disk(file, content):
        if file == out:
            raise ltood.LtoodError("no space")
        write_file(file, content)

    with opened(model, [data.new], out) as review:
        review.act("label", [0], "", "pale")
        monkeypatch.setattr(decisions, "write_file", full_disk)
        with pytest.raises(ltood.LtoodError, match="no space"):
            review.act("discard", [0], "")
        assert (review.ledger.decision(0), len(review.ledger.history)) == ("pale", 1)
    assert decisions.Decisions(out).of(review.ledger.paths[0]) == "pale"


def test_it_never_takes_over_another_table(model, data, tmp_path):
    (table := tmp_path / "train.csv").write_text(f"path,label\n{data.train}/red/0.png,red\n")
    (wider := tmp_path / "wider.csv").write_text("path,label,group\na.png,red,1\n")
    with opened(model, [data.new], busy := tmp_path / "busy.csv"):
        for out, cause in ((table, "an input"), (wider, "just path,label"), (busy, "another ltood run")):
            with pytest.raises(ltood.LtoodError, match=cause), opened(model, [data.new], out, table):
                pass


def test_suspects_are_corrected_by_teaching(own_data, data, tmp_path):
    shutil.move(own_data / "green/0.png", own_data / "blue/wrong.png")
    shutil.copy(own_data / "red/0.png", own_data / "red/copy.png")
    model = ltood.train(own_data, tmp_path / "model", recipe="fast", settings=toy.FROZEN)
    with opened(model, [data.new], out := tmp_path / "labels.csv", own_data) as review:
        wrong = number(review, "wrong.png")
        assert review.pile("wrong:").images.tolist() == [wrong]
        assert review.seen().claim(wrong, "wrong:")[:2] == ("blue", "green")
        review.act("suggestion", [wrong], "wrong:")
        review.act("discard", [number(review, "copy.png")], "copies:")
        review.teach()
        review.background.wait()
    with opened(model, [data.new], out) as review:
        taught = review.seen().model
    assert (taught.folder, taught.counts.tolist()[:2]) == (tmp_path / "model-2", [40, 24])
    assert any(one.path.endswith("red/0.png") for one in taught.members[0].record.split.trained.examples)


def test_teaching_starts_with_small_classes_and_doubt_and_spreads_out():
    # Sure of a large class; in doubt between large ones; three that may be of a small one, two of them alike.
    guesses = np.array([[0, 1], [0, 1], [2, 0], [2, 0], [2, 0], [0, 0]])
    chances = np.array([[0.99, 0.01], [0.5, 0.5], [0.9, 0.1], [0.9, 0.1], [0.9, 0.1], [0, 0]])
    seen = verdicts.Verdicts([], guesses, chances, np.eye(6)[[0, 1, 2, 2, 4, 5]])
    model = SimpleNamespace(counts=np.array([100, 100, 2]))
    assert teaching_order(model, seen, np.arange(6)).tolist() == [2, 4, 1, 0, 3]
