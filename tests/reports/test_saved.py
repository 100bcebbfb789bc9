import pytest

from ltood.errors import LtoodError
from ltood.reports.saved import report_on

CLEAN = """path,status,label,confidence,ood_score,p_value,error,note
a.png,known,'=x,0.9,-0.25,0.5,,
b.png,unknown,,,3.5,0.01,,
c.png,error,,,,,the file is empty,
"""
SAVED_AGAIN = {
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace(",png", ".png"),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "capitals": CLEAN.replace(",known", ",Known").replace("unknown", "UNKNOWN ").replace("status", "Status"),
    "title and empty rows": "Scores\n" + CLEAN.replace("\n", "\n,,,,,,,\n"),
    "short rows": CLEAN.replace(",,\n", "\n"),
}


@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_table_that_a_spreadsheet_saved_gives_the_same_report(tmp_path, form):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_text(SAVED_AGAIN[form])
    report = report_on(tmp_path / "saved.csv")
    assert report == report_on(tmp_path / "clean.csv")
    assert report.figures == {"statuses": {"known": 1, "unknown": 1, "error": 1}, "labels": {"=x": 1}}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("c.png,error,", "c.png,known,cat", "row 4: the status is known, but ood_score is empty"),
        ("b.png,unknown", "b.png,known", "row 3: the status is known, but label is empty"),
        ("b.png,unknown", "b.png,maybe", "row 3: the status is 'maybe'"),
        ("3.5", "high", "row 3: 'high' is not a plain number"),
        ("3.5", "nan", "row 3: nan cannot be the ood_score"),
        ("ood_score", "score", "no header row with the columns .*ood_score"),
    ],
)
def test_an_edited_row_is_named(tmp_path, old, new, cause):
    (tmp_path / "a.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(LtoodError, match=cause):
        report_on(tmp_path / "a.csv")
