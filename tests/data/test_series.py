import numpy as np
import pytest
from PIL import ExifTags, Image
from sklearn.metrics import adjusted_rand_score

from ltood import LtoodError
from ltood.data import series
from ltood.data.groups import grouped_by
from ltood.data.labelled import Example


def frames(specimens, each, noise, classes=3):
    """Features, labels and specimen numbers."""
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(classes * specimens), each)
    labels = truth // specimens
    features = rng.normal(size=(classes, 48))[labels] + rng.normal(size=(classes * specimens, 48))[truth]
    return series.directions(features + noise * rng.normal(size=features.shape)), labels, truth


def find(points, labels, paths, by_look=True):
    return series.find_series(points, labels, paths, series.typical_distance(points, labels), series.COPY_CUT, by_look)


def shuffled_names(count):
    return [f"none/{number}.jpg" for number in np.random.default_rng(1).permutation(count)]


def test_independent_images_stay_apart():
    points, labels, _ = frames(60, 1, 0)
    found = find(points, labels, shuffled_names(180))
    assert (found.clues, len(set(found.numbers))) == ([], 180)


@pytest.mark.parametrize("block", [1500, 40])
def test_series_are_found_by_look(block, monkeypatch):
    monkeypatch.setattr(series, "BLOCK", block)
    points, labels, truth = frames(12, 6, 0.4)
    found = find(points, labels, shuffled_names(len(labels)))
    assert found.clues == ["look"] and adjusted_rand_score(truth, found.numbers) > 0.9


def test_series_are_found_by_file_order_counting_as_people_do():
    points, labels, truth = frames(12, 6, 0.8)
    found = find(points, labels, [f"none/img{row}.jpg" for row in range(len(labels))], by_look=False)
    assert found.clues == ["file order"] and adjusted_rand_score(truth, found.numbers) > 0.9


def test_subfolders_are_groups_only_if_their_images_are_alike():
    points, labels, truth = frames(12, 6, 1.2)
    found = find(points, labels, [f"none/{number}/{name}" for number, name in zip(truth, shuffled_names(216))], False)
    assert found.clues == ["subfolders"] and adjusted_rand_score(truth, found.numbers) == 1
    batches = np.random.default_rng(2).integers(5, size=216)
    assert (
        find(points, labels, [f"none/{b}/{name}" for b, name in zip(batches, shuffled_names(216))], False).clues == []
    )


def test_series_are_found_by_capture_time(tmp_path):
    points, labels, truth = frames(8, 6, 0.8)
    paths = [str(tmp_path / name[5:]) for name in shuffled_names(len(labels))]
    for second, path in enumerate(paths):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = (
            f"2024:01:01 00:{second // 60:02}:{second % 60:02}"
        )
        Image.new("L", (8, 8)).save(path, exif=exif)
    found = find(points, labels, paths, by_look=False)
    assert found.clues == ["capture time"] and adjusted_rand_score(truth, found.numbers) > 0.9


def test_group_by_folder_or_name():
    paths = ["/d/cod/t1/a_1.jpg", "/d/cod/t1/a_2.jpg", "/d/cod/t1/b_1.jpg", "/d/cod/t2/a_3.jpg", "/d/cod/x.jpg"]
    examples = [Example("cod", path) for path in paths]
    assert [one.group for one in grouped_by(examples, "folder")] == [*["/d/cod/t1"] * 3, "/d/cod/t2", ""]
    by_name = [one.group for one in grouped_by(examples, r"(\w)_\d")]
    assert by_name == ["/d/cod/t1/a", "/d/cod/t1/a", "/d/cod/t1/b", "/d/cod/t2/a", ""]
    assert grouped_by([Example("cod", paths[0], "given")], "folder")[0].group == "given"
    for rule, cause in (("(", "regular expression"), ("zz", "no file name matches")):
        with pytest.raises(LtoodError, match=cause):
            grouped_by(examples, rule)
