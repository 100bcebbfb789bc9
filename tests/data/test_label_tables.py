import zipfile
from pathlib import Path

import openpyxl
import pandas
import polars
import pytest
import toy

import ltood
from ltood.data.labelled import read_labelled
from ltood.errors import LtoodError
from ltood.inference.priors import given_mix

EXPECTED = [("cat", "1.jpg", ""), ("cat", "2.jpg", ""), ("dog", "3.jpg", "")]
ROWS = "1.jpg,cat\n2.jpg,cat\n3.jpg,dog\n"


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("1.jpg", "2.jpg", "3.jpg"):
        Path(name).touch()


def table(text):
    Path("a.csv").write_text(text)
    return "a.csv"


@pytest.mark.parametrize(
    "text",
    [
        *(f"{header}\n{ROWS}" for header in ("filename,class", "image,species", "filepath,label", "Bild,Art")),
        "Survey, May\n\nSpecies;Width;File name\ncat;1,5;1.jpg\ncat;2;2.jpg\ndog;3;3.jpg\n",
        ",image_id,filename,label,class\n0,a,1.jpg,cat,1\n1,b,2.jpg,cat,1\n2,c,3.jpg,dog,2\n",
    ],
)
def test_columns_that_leave_no_doubt_are_read(text):
    assert read_labelled(table(text)) == EXPECTED


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("image,species,class\n1.jpg,cat,mammal\n", "'image', 'species', 'class'"),
        ("image;mask;label\n1.jpg;2.jpg;cat\n", "'image', 'mask', 'label'"),
        (f"path,group\n{ROWS}", "'path', 'group'"),
        (f"file,split\n{ROWS}", "'file', 'split'"),
        ("file,size\n1.jpg,10\n2.jpg,11\n", "'file', 'size'"),
    ],
)
def test_doubtful_columns_are_listed(text, found):
    with pytest.raises(LtoodError, match=f"found {found}.*--columns PATH,LABEL"):
        read_labelled(table(text))


def test_columns_can_be_named(cli):
    table("Photo,label,Genus,Animal\n1.jpg,x,Felis,7\n")
    with ltood.selecting(columns="photo, genus,ANIMAL"):
        assert read_labelled("a.csv") == [("Felis", "1.jpg", "7")]
    assert "found 'photo', 'label', 'genus', 'animal'" in cli("inspect", "a.csv", "--columns", "photo,order").err
    assert "PATH,LABEL or" in cli("inspect", "a.csv", "--columns", "photo").err
    assert "a.csv --columns photo,genus --out" in cli("inspect", "a.csv", "--columns", "photo,genus").err


def test_a_workbook_is_read_as_it_is_shown():
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    sheet = book.create_sheet()
    for row in (["May"], [], ["File", "Class"], ["1.jpg", 7], ["2.jpg", 7.0], ["3.jpg", "é"]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save("a.xlsx")
    assert [example.label for example in read_labelled("a.xlsx")] == ["007", "7", "é"]
    sheet["B6"] = "#N/A"
    book.save("a.xlsx")
    with pytest.raises(LtoodError, match="row 6: the class is #N/A"):
        read_labelled("a.xlsx")


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#NV"])
def test_a_formulas_error_is_no_class(error):
    with pytest.raises(LtoodError, match="row 3: the label is #.*formula"):
        read_labelled(table(f"path,label\n1.jpg,#1\n2.jpg,{error}\n"))


def test_other_files_are_called_what_they_are():
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("1.jpg")
    toy.picture("red").save("picture.csv", "PNG")
    Path("cut.xlsx").write_bytes(Path("a.zip").read_bytes()[:20])
    for name, cause in {"a.zip": "a zip archive", "picture.csv": "an image", "cut.xlsx": "a damaged"}.items():
        with pytest.raises(LtoodError, match=f"{name} is {cause}"):
            read_labelled(name)


@pytest.mark.parametrize("frame", [pandas.DataFrame, polars.DataFrame])
def test_data_frames(frame):
    assert read_labelled(frame({"filename": ["1.jpg", "2.jpg", "3.jpg"], "class": ["cat", "cat", "dog"]})) == EXPECTED
    with pytest.raises(LtoodError, match="the data frame, row 1: the label is empty"):
        read_labelled(frame({"path": ["1.jpg", "2.jpg"], "label": ["cat", None]}))


@pytest.mark.parametrize(
    ("rows", "share"),
    [
        ("a;0,25\nb;0,75", 0.25),
        ("a;1,500\nb;0,5", 0.75),
        ("a;1\nb;3.0", 0.25),
        ("a;1.200,5\nb;1 200,5", 0.5),
        ("a;1.000.000\nb;3000000", 0.25),
        ("a;1,5E-1\nb;0,85", 0.15),
    ],
)
def test_decimal_commas(rows, share):
    assert given_mix(table(f"label;weight\n{rows}"), ["a", "b"])[0] == pytest.approx(share)


@pytest.mark.parametrize("number", ["1.200", "1,200"])
def test_a_mark_that_may_group_thousands_is_not_guessed(number):
    with pytest.raises(LtoodError, match="row 2: .*two ways; write 1200"):
        given_mix(table(f"label;weight\na;{number}\nb;800"), ["a", "b"])
