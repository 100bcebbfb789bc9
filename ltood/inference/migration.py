"""Bringing a model of an earlier format up to date."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltood.config import Config
from ltood.data.images import Decoding
from ltood.inference.record import Split
from ltood.recipes import nearest_recipe
from ltood.storage.folder import FORMAT_KEY

# Settings that earlier formats lack, with the values that give their behaviour.
ADDED_IN_3 = {"search": (), "tuning_steps": 0, "layer_decay": 1, "clip_norm": None}
ADDED_IN_3 |= {"turn": False, "tilt": 0, "brightness": 0}


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    for member in manifest["members"]:
        member["config"].setdefault("skip_padding", False)
        if manifest[FORMAT_KEY] < 3:
            member["config"], member["optimism"] = ADDED_IN_3 | member["config"], 0.0
            member["recipe"] = nearest_recipe(Config.model_validate(member["config"]))
            member["decoding"] = Decoding(as_format_2=True).to_json()
    return manifest


def migrated_calibration(held: dict[str, Any], split: Split) -> dict[str, Any]:
    """Before format 3, a p-value was the weighted share of held-out scores at least as high, plus one image's."""
    if "steps" in held:
        return held
    order, one_image = np.argsort(held["scores"]), np.square(held["weights"]).sum()
    at_least = np.append(np.cumsum(held["weights"][order][::-1])[::-1], 0)
    groups = split.held_out_groups()
    return held | {
        "steps": held["scores"][order],
        "shares": (at_least + one_image) / (at_least[0] + one_image),
        "groups": groups if len(groups) == len(order) else np.arange(len(order)),  # an ensemble did not keep them
    }


def migrated_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Before format 3, the index was saved under the branches, and the parts of a score weighed the same."""
    parts = len(weights["scorer.means"])
    renamed = {name.replace("head.index.", "index."): value for name, value in weights.items()}
    return {"scorer.shares": torch.full((parts,), 1 / parts)} | renamed
