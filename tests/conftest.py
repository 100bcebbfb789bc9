import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import toy
from hypothesis import settings

import ltood
from ltood import events

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore Ctrl-C
    if torch.cuda.is_available():
        torch.cuda.init()  # for the tests that need it, before it is hidden from child processes
    os.environ |= {"LTOOD_CACHE_DIR": str(tmp_path_factory.mktemp("cache")), "CUDA_VISIBLE_DEVICES": ""}
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session", autouse=True)
def cpu_by_default():
    """Tests that want a GPU name it."""
    with mock.patch("ltood.system.device._has_card", lambda: False):
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    return SimpleNamespace(
        train=toy.write_classes(root / "train", toy.SIZES),
        test=toy.write_classes(root / "test", dict.fromkeys(toy.SIZES, 10), start=100),
        val=toy.write_classes(root / "val", dict.fromkeys(toy.SIZES, 15), start=200),
        new=toy.write_classes(root / "new", {"white": 12, "purple": 12}),
        outliers=toy.write_classes(root / "outliers", {"black": 20}),
    )


@pytest.fixture(scope="session")
def model_folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "frozen"
    ltood.train(data.train, folder, settings=toy.FROZEN)
    return folder


@pytest.fixture(scope="session")
def pascl_folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "pascl"
    settings = toy.TUNED | {"epochs": 12, "aux_epochs": 2, "lr": 0.01}
    ltood.train(data.train, folder, recipe="pascl", settings=settings, outliers=data.outliers)
    return folder


@pytest.fixture
def model(model_folder):
    return ltood.load(model_folder)


@pytest.fixture
def own_model(model_folder, tmp_path):
    """A copy that the test may change."""
    return shutil.copytree(model_folder, tmp_path / "own")


@pytest.fixture
def own_data(data, tmp_path):
    return shutil.copytree(data.train, tmp_path / "train")


@pytest.fixture
def open_folder():
    """Unlike tmp_path, any user can reach it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        yield Path(folder)


@pytest.fixture
def notes():
    texts = []
    with events.listening(lambda event: texts.append(event.text) if isinstance(event, events.Note) else None):
        yield texts


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run the command line in this process."""
    from ltood.cli.app import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["ltood", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return run
