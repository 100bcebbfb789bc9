import pytest
import toy
from PIL import Image, ImageDraw

import ltood
from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled
from ltood.data.mistakes import check_spelling
from ltood.errors import LtoodError


def drawing(number=0):
    image = Image.new("L", (40, 32))
    ImageDraw.Draw(image).ellipse((5 + number, 4, 30, 28), 255)
    return image


def write(root, *patterns, picture=lambda number: toy.picture("red", number)):
    for number in range(3):
        for file in (root / pattern.format(number) for pattern in patterns):
            file.parent.mkdir(parents=True, exist_ok=True)
            picture(number).save(file)
    return root


@pytest.mark.parametrize(
    ("name", "glob"),
    [("{}.png", "*.png"), ("{}_mask.png", "*_mask.png"), ("gt-{}.png", "gt-*.png"), ("masks/{}.png", "masks/*")],
)
def test_masks_are_refused_with_the_pattern_that_excludes_them(tmp_path, name, glob):
    write(write(tmp_path, "a/{}.jpg", "b/{}.jpg"), f"a/{name}", picture=drawing)
    with pytest.raises(LtoodError, match="segmentation masks") as refusal:
        read_labelled(tmp_path)
    assert f"--exclude '{glob}'" in str(refusal.value)
    with ltood.selecting(exclude=glob):
        assert len(read_labelled(tmp_path)) == len(ImageFiles([tmp_path])) == 6


def test_drawings_and_second_photos_are_no_masks(tmp_path, notes):
    write(tmp_path, "a/{}.png", "a/{}_b.png", "a/{}.jpg", picture=drawing)
    write(tmp_path, "b/{}.png", "b/{}_b.png", "b/{}.jpg")
    assert len(read_labelled(tmp_path)) == 18
    assert not notes


@pytest.mark.parametrize("glob", ["old", "old/", "**/old/**", "a/old/*.png"])
def test_a_folder_can_be_excluded(tmp_path, glob):
    write(tmp_path, "a/{}.png", "a/old/x{}.png", "a/older/y{}.png")
    with ltood.selecting(exclude=[glob]):
        files = ImageFiles([tmp_path])
    assert len(list(files)) == 6


@pytest.mark.parametrize(
    "command", ["inspect", "train", "add", "score", "eval", "discover", "compare", "calibrate", "index", "ensemble"]
)
def test_commands_that_read_folders_can_exclude(cli, command):
    assert "--exclude" in cli(command, "--help").out


def test_excluded_images_are_not_scored(cli, model_folder, data):
    assert "4 images" in cli("score", model_folder, data.new, "--exclude", "white", "--exclude", "[2-9].png").out


MISTAKES = {
    "two ways": lambda root: write(root, "blue/{}.png", "Blue/{}.png"),
    "splits": lambda root: write(
        root, *(f"{split}/{name}/{{}}.png" for split in ("training_set", "test_set") for name in "ab")
    ),
    "masks": lambda root: write(write(root, "a/{}.jpg", "b/{}.jpg"), "a/{}.png", picture=drawing),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_inspect_train_and_add_refuse_alike(model_folder, tmp_path, mistake):
    data, out = MISTAKES[mistake](tmp_path / "data"), tmp_path / "out"
    for call in (ltood.inspect, lambda data: ltood.train(data, out), lambda data: ltood.add(model_folder, data, out)):
        with pytest.raises(LtoodError, match=mistake):
            call(data)
    assert list(tmp_path.iterdir()) == [data]


def test_a_new_spelling_of_a_models_class_is_refused(model_folder, tmp_path):
    with pytest.raises(LtoodError, match=r"'red' \(in the model\) and 'Red'"):
        ltood.add(model_folder, write(tmp_path / "data", "Red/{}.png"), tmp_path / "out")


def test_which_names_are_one():
    check_spelling(["a", "A", "Aa", "AA", "grade 1", "grade -1", "type B", "type B-"])
    check_spelling(["blue"], known=["blue", "Blue"])
    with pytest.raises(LtoodError, match="'blue tit' and 'Blue_tit'"):
        check_spelling(["blue tit", "Blue_tit"])


def test_nested_splits_are_found_by_their_subfolders(tmp_path):
    write(tmp_path, "seg_pred/{}.png", "seg_test/seg_test/a/{}.png", "seg_test/seg_test/b/{}.png")
    write(tmp_path, *(f"seg_train/seg_train/{name}/{{}}.png" for name in "abc"))
    with pytest.raises(LtoodError, match="such as .*seg_train/seg_train$"):
        read_labelled(tmp_path)


def test_classes_may_hold_the_same_subfolders(tmp_path, notes):
    write(tmp_path, *(f"{name}/{time}/{{}}.png" for name in ("test_tube", "beaker") for time in ("day", "night")))
    assert len(read_labelled(tmp_path)) == 12
    assert "same subfolders (day, night)" in notes[0]
