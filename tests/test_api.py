import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
import toy

import ltood


def test_a_plain_import_offers_everything_and_loads_no_torch():
    code = "import ltood, sys; ltood.events.Progress; assert 'train' in dir(ltood) and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert all(getattr(ltood, name) for name in ltood.__all__)


def test_the_documented_argument_names_exist():
    calls = re.findall(r"`(\w+)\(([^`]*)\)`", (Path(__file__).parents[1] / "docs/api.md").read_text())
    assert len(calls) > 12
    for name, arguments in calls:
        real = inspect.signature(getattr(ltood, name, None) or getattr(ltood.Model, name)).parameters
        assert set(re.findall(r"(?:^|, )(\w+)(?=,|=|$)", arguments)) <= set(real), name


def test_a_model_prints_as_one_line(model):
    assert repr(model) == "<ltood.Model: 4 classes, 82 images, test_vit>"


def test_a_model_and_its_folder_serve_alike(own_model, data, tmp_path):
    model = ltood.load(own_model)
    assert ltood.explain(own_model, toy.picture("red")).result == ltood.explain(model, toy.picture("red")).result
    assert ltood.discover(str(own_model), data.new) == ltood.discover(model, data.new)
    assert len(ltood.add(model, data.new, tmp_path / "more").classes) == 6
    assert len(ltood.ensemble([model, own_model], tmp_path / "both").members) == 2
    ltood.index(model, settings={"score": "ncm"})
    assert ltood.load(own_model).predictors[0].config.score == "ncm"
    with pytest.raises(ltood.LtoodError, match="has changed"):
        ltood.stage2(model)


def test_report_lists_only_what_departs_from_the_recipe(cli, model_folder):
    table = cli("report", model_folder).out.split("differ from it")[1].split("\n\n")[0]
    assert [line.split()[0] for line in table.splitlines()[3:]] == [
        "recipe", "backbone", "weights", "image_size", "tuned_blocks", "neck_width", "steps", "aux_steps",
    ]  # fmt: skip
