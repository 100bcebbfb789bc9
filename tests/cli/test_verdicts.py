"""The options that make verdicts fit to act on, from the command line and from Python."""

import csv
import json
import re
import shutil
from dataclasses import replace

import pytest
import toy
from PIL import Image

import ltood
from ltood.reports import measures

TAXONOMY = "label,Warmth\nblue,cool\ngreen,=cool\nred,warm\nyellow,warm\n"


def rows_of(file):
    with open(file, newline="") as lines:
        return list(csv.DictReader(lines))


@pytest.fixture
def bursts(tmp_path):
    """Each folder shows one thing, but for an odd frame."""
    folders = {"a": ["red"] * 4 + ["yellow"], "b": ["purple"] * 3, "c": ["blue"] * 3}
    for folder, colours in folders.items():
        (tmp_path / "bursts" / folder).mkdir(parents=True)
        for number, colour in enumerate(colours):
            toy.picture(colour, 300 + number).save(tmp_path / "bursts" / folder / f"{folder}_{number}.png")
    (tmp_path / "bursts/c/c_9.png").write_bytes(b"torn")
    toy.picture("green", 300).save(tmp_path / "bursts/loose.png")
    return tmp_path / "bursts"


@pytest.fixture
def doubtful(model):
    """An image between red and yellow."""
    blends = [Image.blend(toy.picture("red"), toy.picture("yellow"), share / 40) for share in range(40)]
    return min(zip(model.score(blends, keep=1), blends), key=lambda pair: pair[0].confidence)[1]


def test_an_unsupported_rate_marks_every_known_image(cli, model_folder, data, tmp_path):
    out, folder = tmp_path / "scores.csv", tmp_path / "sorted"
    done = cli("score", model_folder, data.test, data.new, "--max-error", 0.005, "--out", out, "--sort-into", folder)
    assert re.search(r"Every known image is marked .* About [\d,]+ like them would", done.err)
    assert {(row["status"], row["review"]) for row in rows_of(out)} == {("known", "true"), ("unknown", "")}
    assert {one.name for one in folder.glob("*/")} == {"review", "unknown"}
    marked = f"Marked for review: {len(list((folder / 'review').iterdir()))} of"
    assert marked in done.out and marked in cli("report", out).out
    assert "sorted before" in cli("score", model_folder, data.test, "--max-error", 0.3, "--sort-into", folder).err


@pytest.mark.parametrize("prior", ["uniform", "train", "estimate", "online"])
def test_a_supported_rate_adds_only_the_mark(model, data, prior):
    plain, marked = model.score(data.test, prior=prior), model.score(data.test, prior=prior, max_error=0.2)
    assert [replace(one, review=None) for one in marked] == plain
    assert {one.review for one in marked if one.status == "known"} == {False}


def test_images_less_sure_than_the_held_out_mistakes_are_marked(model, doubtful):
    held = model.calibration
    unsure = held.groups % 3 == 0
    predicted, confidences = (held.labels + unsure) % 4, 0.9 + 0.099 * ~unsure
    model = replace(model, calibration=replace(held, predicted=predicted, confidences=confidences))
    assert [one.review for one in model.score([doubtful, toy.picture("blue")], keep=1, max_error=0.2)] == [True, False]


def test_only_the_class_to_pass_is_marked(cli, model_folder, data, tmp_path):
    rate = ("--max-error", 0.005, "--pass", "red", "--keep", 1)
    rows = map(json.loads, cli("score", model_folder, data.test, "--out", "-", *rate).out.splitlines())
    assert {row["label"]: row["review"] for row in rows} == {name: name == "red" for name in toy.SIZES}
    cli("eval", model_folder, data.test, *rate, "--json", tmp_path / "eval.json")
    review = json.loads((tmp_path / "eval.json").read_text())["review"]
    assert (review["marked"], review["error"], review["passed"]) == (pytest.approx(0.25), 0, 0)


def test_a_model_s_report_prices_each_rate(cli, model_folder, tmp_path):
    assert "Review work" in cli("report", model_folder, "--json", tmp_path / "report.json").out
    costs = json.loads((tmp_path / "report.json").read_text())["review_costs"]
    marked = {cost["max_error"]: cost["marked"] for cost in costs if cost["prior"] == "uniform"}
    assert (marked[0.01], marked[0.2]) == (1, 0)


def test_names_fall_back_to_a_coarser_rank(cli, model, model_folder, data, doubtful, tmp_path):
    (taxonomy := tmp_path / "taxonomy.csv").write_text(TAXONOMY)
    results = model.score([toy.picture("green"), doubtful], keep=1, taxonomy=taxonomy)
    assert [(one.name, one.rank) for one in results] == [("green", "label"), ("warm", "Warmth")]
    assert "Ranks" in cli("eval", model_folder, data.test, "--taxonomy", taxonomy, "--json", tmp_path / "e.json").out
    ranks = json.loads((tmp_path / "e.json").read_text())["ranks"]
    assert {one["rank"]: one["accuracy"] for one in ranks} == {"Warmth": 1, "label": 1}
    assert cli("score", model_folder, data.test, "--taxonomy", taxonomy, "--out", taxonomy, "--overwrite").status == 1
    assert taxonomy.read_text() == TAXONOMY


def test_an_excluded_class_is_unknown_and_takes_no_other_name(cli, model, model_folder, data, tmp_path):
    results = model.score([data.test, data.new], only=["red", "blue"], top=4, coverage=1)
    for one in results:
        assert (one.status == "unknown") == (one.p_value <= 1 - 0.95)
        assert one.label is None or f"/{one.label}/" in one.path
        assert {*dict(one.alternatives), *one.candidates} == ({"red", "blue"} if one.label else set())
    assert {one.label for one in results} == {"red", "blue", None}
    assert any(one.note == "looks like green, which is excluded" for one in results)
    (tmp_path / "site.txt").write_text("blue\nred\n")
    for only in ("red, blue", tmp_path / "site.txt"):
        rows = cli("score", model_folder, data.test, data.new, "--only", only, "--out", "-").out.splitlines()
        assert [json.loads(row)["label"] for row in rows] == [one.label for one in results]
    found = model.evaluate(data.test, only="red,blue")
    assert (found.images, found.ood["excluded classes"].caught) == (20, 1)


@pytest.mark.parametrize("rule", ["folder", r"^(\w)_"])
def test_a_group_shares_one_verdict(cli, model, model_folder, bursts, tmp_path, rule):
    assert cli("score", model_folder, bursts, "--group-by", rule, "--out", tmp_path / "out.csv").status == 3
    rows = rows_of(tmp_path / "out.csv")
    assert [row["path"] for row in rows] == [one.path for one in model.score(bursts)]
    verdicts = {(row["group"][-1:], row["label"] or row["status"], row["p_value"]) for row in rows}
    expected = [("", "green"), ("a", "red"), ("b", "unknown"), ("c", "blue"), ("c", "error")]
    assert sorted(verdict[:2] for verdict in verdicts) == expected
    results = [one for one in model.score(bursts, group_by=rule) if not one.error]
    assert all((one.status == "unknown") == (one.p_value <= 1 - 0.95) for one in results)
    assert round(model.count(bursts, group_by=rule)["red"].images) == 1


def test_eval_takes_groups_from_a_table(model, bursts):
    lines = "".join(f"{path},red,one\n" for path in bursts.glob("a/*"))
    (table := bursts / "test.csv").write_text(f"path,label,group\n{lines}")
    found = model.evaluate(table, group_by="column")
    assert (model.evaluate(table).accuracy, found.accuracy, found.group_verdicts.groups) == (0.8, 1, 1)


def test_counts_have_intervals(cli, model, model_folder, data):
    counts = model.count(data.test, keep=1)
    assert all(count.low <= 10 <= count.high < 15 and not count.unfamiliar for count in counts.values())
    assert model.count([data.test, data.new], keep=1) != counts
    done = cli("score", model_folder, data.test, data.new, "--prior", "estimate", "--keep", 1)
    assert "90% interval" in done.out and "Less familiar than their held-out images" in done.out


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--max-error", 5], 1, "above 0 and below 1"),
        (["--max-error", "nan"], 1, "above 0 and below 1"),
        (["--pass", "red"], 2, "--max-error"),
        (["--max-error", 0.1, "--pass", "rde"], 1, "did you mean 'red'"),
        (["--max-error", 0.1, "--pass", "red", "--only", "blue"], 1, "--only leaves out red"),
        (["--only", "red,bleu"], 1, "did you mean 'blue'"),
        (["--only", " , "], 1, "names no class"),
        (["--only", "gone.txt"], 1, "cannot find the file"),
        (["--taxonomy", "gone.csv"], 1, "gone.csv"),
        (["--group-by", "("], 1, "regular expression"),
        (["--group-by", "column"], 1, "is for eval"),
        (["--group-by", "zebra"], 1, "no file name matches"),
    ],
)
def test_bad_options_are_refused_before_any_output(cli, model_folder, data, tmp_path, words, status, message):
    done = cli("score", model_folder, data.test, "--out", tmp_path / "out.csv", *words)
    assert (done.status, message in done.err, list(tmp_path.iterdir())) == (status, True, [])


def test_streams_refuse_groups(cli, model, model_folder, data, tmp_path):
    streams = {"score": ["-", "--out", "-"], "serve": ["--port", 0], "watch": [data.test, "--out", tmp_path / "a.csv"]}
    for command, words in streams.items():
        assert "--group-by needs all" in cli(command, model_folder, *words, "--group-by", "folder").err
    with pytest.raises(ltood.LtoodError, match="--group-by needs all"):
        model.stream([], ltood.Options(group_by="folder"))
    with pytest.raises(ltood.LtoodError, match="give files or folders"):
        model.score(toy.picture("red"), group_by="folder")


def test_each_threshold_names_the_keep_that_yields_it(model, data):
    found = model.evaluate(data.test, data.val / "yellow").ood["yellow"]
    points = [point for point in (*found.at_tpr.values(), *found.at_fpr.values()) if point.keep]
    assert len({point.keep for point in points}) > 2
    for point in points:
        caught = sum(one.status == "unknown" for one in model.score(data.val / "yellow", keep=point.keep))
        assert caught / 15 == pytest.approx(point.tpr, abs=0.07)


def test_the_confusion_matrix_is_in_every_kind_of_report(cli, model_folder, data, tmp_path):
    test = shutil.copytree(data.test, tmp_path / "test")
    toy.picture("blue", 500).save(test / "red/mistaken.png")
    files = {kind: tmp_path / f"report.{kind}" for kind in ("html", "markdown")}
    done = cli("eval", model_folder, test, "--html", files["html"], "--markdown", files["markdown"])
    assert re.search(r"3 red +1 +· +10 +·", done.out)
    assert "3 red | 1 | · | 10 | · |" in files["markdown"].read_text()
    page = files["html"].read_text()
    assert 'class="matrix"' in page and page.count("<small>mistaken.png</small>") == 1
    assert page.count("<h2>Reliability") == 1 and "<title>yellow</title>" in page


def test_a_few_classes_are_each_shown_after_training(model, monkeypatch):
    assert {row[0] for row in measures.model_summary(model)[-1].rows} == set(toy.SIZES)
    monkeypatch.setattr(measures, "FEW_CLASSES", 3)
    assert measures.model_summary(model)[-1].rows[0][0].startswith("many")


def test_no_gallery_repeats_another(cli, model_folder, data, tmp_path):
    cli("score", model_folder, data.new, "--out", tmp_path / "scores.csv")
    cli("report", tmp_path / "scores.csv", "--html", tmp_path / "scores.html")
    assert (tmp_path / "scores.html").read_text().count("<figure") == 24


def test_explain_draws_a_heat_map(cli, model_folder, data, tmp_path):
    cli("explain", model_folder, data.test / "red/100.png", "--html", tmp_path / "why.html")
    assert 'alt="Its heat map" src="data:image/png' in (tmp_path / "why.html").read_text()
