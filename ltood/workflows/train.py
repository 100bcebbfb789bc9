"""Training a model."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ltood import events
from ltood.data.files import StrPath
from ltood.data.labelled import Labelled
from ltood.errors import LtoodError
from ltood.inference.model import Model
from ltood.inference.saving import load_model
from ltood.recipes import read_recipe
from ltood.storage.folder import FORMAT, check_destination, is_model
from ltood.storage.locks import locked
from ltood.system import distributed
from ltood.training.dataset import Listing, content_of
from ltood.training.fitting import complete
from ltood.training.search import prepare, showing_time_left
from ltood.training.settings import default_recipe, resolve
from ltood.training.splitting import split_for
from ltood.training.stage1 import train_stage1
from ltood.training.workspace import workspace
from ltood.workflows.running import running, saved


def train(
    data: Labelled,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    outliers: StrPath | None = None,
    val: Labelled | None = None,
    group_by: str | None = None,
    seed: int = 0,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: events.Listener | None = None,
) -> Model:
    """Run both stages, build the index, calibrate, and save the model in `out`."""
    out = Path(out)
    with running(device, progress) as chosen, locked(out):
        if not 0 <= seed < 2**32:
            raise LtoodError(f"the seed is {seed}; give one from 0 to {2**32 - 1}")
        recipe = recipe or default_recipe((settings or {}).items())
        config = resolve(recipe, settings or {}, outliers is not None)
        if val is not None and (idle := {"folds", "holdout"} & set(settings or {})):
            raise LtoodError(f"{idle.pop()} has no effect with --val; leave one of them out")
        check_destination(out, overwrite or resume)
        listing = Listing.of(data, outliers, val, group_by)
        identity = config.model_dump() | {"format": FORMAT, "seed": seed, "data": listing.fingerprint()}
        identity["weights"] = content_of(config.weights) or config.weights
        run = hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        if is_model(out) and not overwrite:
            if (model := load_model(out, chosen)).run != run:
                check_destination(out, overwrite=False)
            events.note("This run had already finished.")
            return model
        with workspace(out, identity, resume, overwrite) as folder, showing_time_left(config) as costs:
            config, dataset = prepare(listing, config, seed, chosen, folder, costs)
            split = split_for(config, dataset.known, dataset.val, seed, dataset.tuned_on)
            model = complete(config, train_stage1(config, dataset, split, read_recipe(recipe).name, seed, folder))
            distributed.gather(None)
            return saved(replace(model, unreadable=dataset.unreadable, run=run), out)
