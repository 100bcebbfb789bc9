import csv
import tempfile
import unicodedata
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled
from ltood.data.tables import read_table
from ltood.errors import LtoodError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def sizes(data):
    return Counter(example.label for example in read_labelled(data))


def test_litter_is_ignored_and_other_files_are_counted(tmp_path, notes):
    touch(tmp_path, "a/1.JPG", "a/deep/er/[2] é.png", "鳥 [b]/1.heic", "a/notes.txt", "loose.jpg", ".DS_Store")
    touch(tmp_path, "a/._1.JPG", "a/Thumbs.db", "__MACOSX/a/1.jpg", ".ipynb_checkpoints/1.jpg", "a/.hidden/1.jpg")
    (tmp_path / "empty").mkdir()
    assert sizes(tmp_path) == {"a": 2, "鳥 [b]": 1}
    assert "Skipped 2 files" in notes[0]
    assert "empty" in notes[1]


def test_links_are_followed_and_loops_are_not(tmp_path):
    touch(tmp_path, "data/a/1.jpg", "elsewhere/1.jpg", "elsewhere/2.jpg")
    links = {
        "data/b": "elsewhere",
        "data/a/self": "data/a",
        "data/a/up": ".",
        "elsewhere/back": "data",
        "data/c": "data",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert sizes(tmp_path / "data") == {"a": 1, "b": 2}
    assert len(ImageFiles([tmp_path / "data"])) == 3


def test_normalisation_does_not_split_a_class(tmp_path):
    touch(tmp_path, "le café/1.jpg", unicodedata.normalize("NFD", "le café/2.jpg"), "le\xa0café/3.jpg")
    assert sizes(tmp_path) == {"le café": 3}


def test_split_folders_are_not_classes_but_a_train_may_be(tmp_path):
    touch(tmp_path, "splits/train/a/1.jpg", "splits/test/a/1.jpg", "vehicles/train/1.jpg", "vehicles/bus/1.jpg")
    with pytest.raises(LtoodError, match="train and test splits"):
        read_labelled(tmp_path / "splits")
    assert sizes(tmp_path / "vehicles") == {"train": 1, "bus": 1}


CLEAN = "path,label\nx/1.jpg,007\nx/2.jpg,NA\nx/3.jpg,1.0\n"
SAVED = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "case": CLEAN.replace("path,label", " Path ,LABEL"),
    "title": "Survey, May; final\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "repeated row": CLEAN + "x/1.jpg,007\n",
    "extra columns": 'id,label,notes,path\n1,1.0,"a,\nb",x/3.jpg\n2,NA,,x/2.jpg\n3,007,,x/1.jpg',
}


@pytest.mark.parametrize("form", SAVED)
def test_spreadsheet_forms_read_like_the_clean_file(tmp_path, form):
    touch(tmp_path, "x/1.jpg", "x/2.jpg", "x/3.jpg")
    (tmp_path / "labels.csv").write_bytes(SAVED[form].encode())
    found = [(example.label, Path(example.path)) for example in read_labelled(tmp_path / "labels.csv")]
    assert found == [("007", tmp_path / "x/1.jpg"), ("1.0", tmp_path / "x/3.jpg"), ("NA", tmp_path / "x/2.jpg")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"path,label\n1.jpg,a\n\n9.jpg,a\n", r"do not exist: row 4 \(9.jpg\)"),
        (b"path,label\n1.jpg,a\n./1.jpg,b\n", "row 3.*'b'.*'a' in row 2"),
        (b"path,label\n1.jpg,\n", "row 2: the label is empty"),
        (b"path,label\n1.jpg,a,b\n", "row 2: more cells"),
        (b'path,label\n1.jpg,"a\n1.jpg,b\n', "quote left open"),
        (b"path,label,Label\n1.jpg,a,b\n", "two columns named 'label'"),
        (b"1.jpg,a\n1.jpg,a\n", "no header row"),
        (b"path,label\n1.jpg,caf\xe9\n", "not UTF-8"),
    ],
)
def test_faulty_tables_name_the_cause(tmp_path, content, cause):
    touch(tmp_path, "1.jpg")
    (tmp_path / "labels.csv").write_bytes(content)
    with pytest.raises(LtoodError, match=cause):
        read_labelled(tmp_path / "labels.csv")


CELL = st.text(st.sampled_from("ab07.,;\t\"' é鳥=")).map(str.strip).filter(bool)


@given(st.lists(st.tuples(CELL, CELL), max_size=5), st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_what_a_csv_writer_saves_is_read_back(rows, delimiter, encoding):
    with tempfile.TemporaryDirectory() as folder:
        with open(file := Path(folder, "a.csv"), "w", newline="", encoding=encoding) as out:
            csv.writer(out, delimiter=delimiter).writerows([("Path", "Label"), *rows])
        assert [(cells["path"], cells["label"]) for _, cells in read_table(file, ("path", "label"))] == rows
