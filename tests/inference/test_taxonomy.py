import numpy as np
import pytest
import torch

import ltood
from ltood.inference.kinship import Kinship
from ltood.inference.taxonomy import read_taxonomy

CLASSES = ["mallard", "teal", "goose", "fox", "007"]
TABLE = "label;Class;Family\nmallard;bird;duck\nteal;bird;duck\ngoose;bird;\nfox;mammal;dog\n007;;\nwolf;mammal;dog\n"


@pytest.fixture
def read(tmp_path):
    def run(text, classes=CLASSES):
        (tmp_path / "taxonomy.csv").write_text(text)
        return read_taxonomy(tmp_path / "taxonomy.csv", classes)

    return run


@pytest.mark.parametrize(
    ("chances", "expected"),
    [
        ([0.9, 0.1, 0, 0, 0], ("mallard", "label")),
        ([0.5, 0.45, 0.05, 0, 0], ("duck", "Family")),
        ([0.4, 0.2, 0.35, 0.05, 0], ("bird", "Class")),
        ([0.5, 0, 0, 0.5, 0], (None, None)),
        ([0, 0, 0.5, 0, 0.5], (None, None)),  # two empty cells are not one name
        ([0, 0, 0, 0, 1], ("007", "label")),
    ],
)
def test_the_finest_name_that_is_sure_enough(read, chances, expected):
    assert read(TABLE).finest(np.array(chances)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("teal;bird;duck\n", ""), "no row for teal"),
        (TABLE + "teal;bird;goose\n", "row 8: 'teal' has another row"),
        ("label\nmallard\n", "no column besides label"),
        ("species;family\nmallard;duck\n", "no header row with the columns label"),
        ("label,family,class\nmallard,a,x\nteal,a,x\ngoose,b,x\nfox,c,y\n007,,\n", "'family' is finer than 'class'"),
    ],
)
def test_a_faulty_taxonomy_is_refused(read, text, message):
    with pytest.raises(ltood.LtoodError, match=message):
        read(text)


@pytest.mark.parametrize("related", [True, False])
def test_an_unknown_image_is_named_only_where_neighbours_support_it(read, related):
    torch.manual_seed(0)
    classes, families = [f"c{k}" for k in range(24)], torch.randn(4, 64)
    taxonomy = read("label,family\n" + "".join(f"c{k},f{k % 4}\n" for k in range(24)), classes)
    labels = torch.arange(24).repeat(10)
    centres = related * families[torch.arange(24) % 4] + 0.6 * torch.randn(24, 64)
    kinship = Kinship(taxonomy, centres[labels] + 0.2 * torch.randn(240, 64), labels)
    cousins = [kinship.finest((centres[2] + 0.6 * torch.randn(64)).numpy()) for _ in range(20)]
    assert cousins.count(("f2", "family") if related else (None, None)) >= 17
    assert {kinship.finest(torch.randn(64).numpy()) for _ in range(20)} == {(None, None)}
