"""Training and loading a model."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ltood import distributed, events, hardware
from ltood.data.files import StrPath
from ltood.errors import LtoodError
from ltood.recipes import resolve
from ltood.recognizer import Model
from ltood.saving.folder import check_destination, is_model
from ltood.saving.models import load_model, save_model
from ltood.training.dataset import Listing, content_of
from ltood.training.fitting import complete
from ltood.training.members import train_member
from ltood.training.workspace import workspace


def load(folder: StrPath, device: str | None = None) -> Model:
    """Open a saved model. It needs no network and no training images."""
    with running(device) as chosen:
        return load_model(Path(folder), chosen)


def train(
    data: StrPath,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    outliers: StrPath | None = None,
    val: StrPath | None = None,
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: events.Listener | None = None,
) -> Model:
    """Run both stages, build the index, calibrate, and save the model in `out`."""
    out = Path(out)
    with running(device, progress) as chosen:
        if not 0 <= seed < 2**32:
            raise LtoodError(f"the seed is {seed}; give one from 0 to {2**32 - 1}")
        config = resolve(recipe or default_recipe(chosen), settings or {}, outliers is not None)
        if val and (idle := {"folds", "holdout"} & set(settings or {})):
            raise LtoodError(f"{idle.pop()} has no effect with --val; leave one of them out")
        check_destination(out, overwrite or resume)
        listing = Listing.of(data, outliers, val)
        identity = config.model_dump() | {"seed": seed, "data": listing.fingerprint()}
        identity["weights"] = content_of(config.weights) or config.weights
        run = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        if is_model(out) and not overwrite:
            if (model := load_model(out, chosen)).run != run:
                check_destination(out, overwrite=False)
            events.note("This run had already finished.")
            return model
        with workspace(out, identity, resume, overwrite) as folder:
            dataset = listing.read(config, chosen, folder)
            member = train_member(dataset, config, seed, folder)
            model = Model([member], complete(member), dataset.unreadable, run)
            distributed.gather(None)
            return saved(model, out)


def default_recipe(device: torch.device) -> str:
    if device.type == "cuda":
        events.note("Using the recipe finetune, because there is a CUDA GPU.")
        return "finetune"
    events.note("Using the recipe fast, because this runs on the CPU.")
    return "fast"


def saved(model: Model, folder: Path) -> Model:
    save_model(model, folder)
    model.calibration.warn_if_short(0.95)
    return model


@contextmanager
def running(device: str | None, progress: events.Listener | None = None) -> Iterator[torch.device]:
    """What every entry point sets up."""
    chosen = hardware.choose_device(device)
    distributed.join(chosen)
    with events.listening(progress), hardware.explaining_memory():
        yield chosen
