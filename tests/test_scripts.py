import runpy
from pathlib import Path

import toy

CIFAR = runpy.run_path(str(Path(__file__).parent.parent / "scripts/prepare_cifar_lt.py"))


def test_the_published_subset_sizes():
    assert CIFAR["class_sizes"](10, 100) == [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]
    assert [sum(CIFAR["class_sizes"](classes, 100)) for classes in (10, 100)] == [12_406, 10_847]


def test_each_class_keeps_its_first_images(tmp_path):
    class Dataset(list):
        classes = ("a", "b")

    CIFAR["write"](Dataset((toy.picture("red"), label) for label in (1, 0, 1, 0, 0)), tmp_path, [2, 1])
    assert sorted(f"{file.parent.name}{int(file.stem)}" for file in tmp_path.glob("*/*")) == ["a1", "a3", "b0"]
