"""What the workflows share: the device and listener, and opening and saving a model."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from ltood import events
from ltood.data.files import StrPath
from ltood.errors import LtoodError
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference.model import Model
from ltood.inference.saving import load_model, save_model
from ltood.system import distributed
from ltood.system.device import choose_device, explaining_faults

ModelOrFolder = Model | StrPath


@contextmanager
def running(device: str | None, progress: events.Listener | None = None) -> Iterator[torch.device]:
    """What every entry point sets up."""
    with events.listening(progress), explaining_faults():
        chosen = choose_device(device)
        distributed.join(chosen)
        yield chosen


def load(folder: ModelOrFolder, device: str | None = None) -> Model:
    """Open a saved model. It needs no network and no training images."""
    if isinstance(folder, Model) and device is None:
        return folder
    with running(device) as chosen:
        model = load_model(folder_of(folder), chosen)
    if isinstance(folder, Model) and model.fingerprint() != folder.fingerprint():
        raise LtoodError(f"{folder.folder} has changed since this model was loaded; give the folder instead")
    return model


def folder_of(model: ModelOrFolder) -> Path:
    folder = model.folder if isinstance(model, Model) else model
    assert folder is not None
    return Path(folder)


def saved(model: Model, folder: Path) -> Model:
    save_model(model, folder)
    model.calibration.warn_if_short(DEFAULT_KEEP)
    return replace(model, folder=folder.absolute())
