"""A model to and from its folder. JSON, safetensors and FAISS only: loading runs no code from the files."""

import json
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from ltood.config import Config
from ltood.data.encoded import EncodedSet
from ltood.data.images import Decoding
from ltood.data.labelled import Example
from ltood.errors import LtoodError, first_line
from ltood.gate.calibration import Calibration
from ltood.gate.index import FeatureIndex
from ltood.gate.scorer import Scorer
from ltood.gate.scores import parts_of
from ltood.gate.search import FaissSearch
from ltood.inference.migration import migrated, migrated_calibration, migrated_weights
from ltood.inference.model import Model
from ltood.inference.predictor import Branches, Predictor
from ltood.inference.recognizer import Member
from ltood.inference.record import Record, Split
from ltood.methods.classifiers import CLASSIFIERS
from ltood.network.backbone import create_backbone
from ltood.network.branch import Branch
from ltood.network.feature_trunk import FeatureTrunk
from ltood.network.lean_vit import VitShape
from ltood.network.trunk import PixelTrunk
from ltood.storage.folder import read_file, read_manifest, write_folder
from ltood.storage.tensors import fill, prefixed, tensors_of, to_bytes, under
from ltood.system import distributed
from ltood.system.device import explaining_faults
from ltood.version import VERSION

# Attributes, and their keys in the manifest.
MODEL_KEYS = {name: name for name in ("classes", "unreadable", "run", "vote", "jointly_calibrated")}
MODEL_KEYS |= {"softening": "temperature"}
RECORD_KEYS = ("recipe", "seed", "class_sizes", "levels", "optimism")


def save_model(model: Model, folder: Path) -> None:
    if not distributed.is_writer():
        return
    values = {field.name: getattr(model.calibration, field.name) for field in fields(Calibration)}
    held = {name: torch.from_numpy(np.array(value)) for name, value in values.items() if value is not None}
    files, members = {"calibration.safetensors": to_bytes(held)}, []
    for number, (member, predictor) in enumerate(zip(model.members, model.predictors)):
        files |= {f"{number}-{role}": content for role, content in _member_files(member).items()}
        members.append(
            {name: getattr(member.record, name) for name in RECORD_KEYS}
            | {"config": predictor.config.model_dump(), "temperature": predictor.softening, "vit": predictor.trunk.vit}
            | {"width": predictor.branches.main.width, "searches": list(predictor.index.searches)}
            | {"probes": len(member.fold_branches), "decoding": predictor.trunk.decoding.to_json()}
        )
    manifest = {key: getattr(model, name) for name, key in MODEL_KEYS.items()}
    write_folder(folder, {"written_by": VERSION, **manifest, "members": members}, files)


def _member_files(member: Member) -> dict[str, bytes]:
    predictor, split = member.predictor, member.record.split
    # The folds' indexes are not kept, since they are quick to build again.
    modules = {"head": predictor.branches, "index": predictor.index, "scorer": predictor.scorer}
    modules |= {f"probe{number}": branches for number, branches in enumerate(member.fold_branches)}
    weights = {key: value for name, one in modules.items() for key, value in prefixed(name, tensors_of(one)).items()}
    parts = {name: part for name, part in (("trained", split.trained), ("held", split.held)) if part is not None}
    features = {name: part.inputs[:] for name, part in parts.items() if predictor.trunk.gives_features}
    if member.record.outliers is not None:
        features["outliers"] = member.record.outliers
    if member.record.tuned_on:
        features["tuned_on"] = torch.from_numpy(split.trained.among(member.record.tuned_on))
    if split.folds is not None:
        features["folds"] = torch.from_numpy(split.folds)
    listing = {
        name: {"examples": part.examples, "digests": part.digests, "blank_class": part.blank_class}
        for name, part in parts.items()
    }
    return {
        "trunk.safetensors": to_bytes(predictor.trunk.state),
        "head.safetensors": to_bytes(weights),
        "features.safetensors": to_bytes(features),
        "images.json": json.dumps(listing).encode(),
    } | {f"index-{name}.faiss": predictor.index.search(name).to_bytes() for name in predictor.index.searches}


def load_model(folder: Path, device: torch.device) -> Model:
    try:
        manifest = migrated(read_manifest(folder))
        read = partial(read_file, folder, manifest)
        with explaining_faults(), torch.random.fork_rng(devices=[]):  # a fault of the GPU is none of the files
            members = [
                _load_member(entry, manifest["classes"], partial(_read_role, read, number), device)
                for number, entry in enumerate(manifest["members"])
            ]
        stored = safetensors.torch.load(read("calibration.safetensors"))
        held: dict[str, Any] = {name: value.numpy() if value.ndim else value.item() for name, value in stored.items()}
        held = migrated_calibration(held, members[0].record.split)
        entries = {name: manifest[key] for name, key in MODEL_KEYS.items()}
        return Model(members=members, calibration=Calibration(**held), folder=folder.absolute(), **entries)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise LtoodError(f"the model {folder} is damaged or incomplete ({cause}); copy it again or retrain") from error


def _read_role(read: Callable[[str], bytes], member: int, role: str) -> bytes:
    return read(f"{member}-{role}")


def _load_member(
    entry: dict[str, Any], classes: list[str], read: Callable[[str], bytes], device: torch.device
) -> Member:
    config = Config.model_validate(entry["config"])
    state, weights, features = (
        safetensors.torch.load(read(f"{role}.safetensors")) for role in ("trunk", "head", "features")
    )
    parts = {
        name: EncodedSet(
            features.get(name, torch.empty(0)),
            [Example(*row) for row in part["examples"]],
            part["digests"],
            part.get("blank_class", True),
        )
        for name, part in json.loads(read("images.json")).items()
    }
    kind = FeatureTrunk if state else PixelTrunk
    trunk = kind(config, device, state, entry["vit"] and VitShape(*entry["vit"]), Decoding.from_json(entry["decoding"]))
    weights = migrated_weights(weights)

    def filled[M: torch.nn.Module](module: M, name: str) -> M:
        fill(module, under(name, weights))
        return module.to(device).eval()

    def branches(name: str) -> Branches:
        body = None if trunk.gives_features else create_backbone(config, load_weights=False)
        main = Branch(config, entry["width"], len(classes), body)
        return filled(Branches(main, CLASSIFIERS[config.classifier](config, main)), name)

    index = filled(FeatureIndex(entry["width"], parts["trained"].labels(classes), parts_of(config.score)), "index")
    index.searches.update({name: FaissSearch.from_bytes(read(f"index-{name}.faiss")) for name in entry["searches"]})
    split = Split(parts["trained"], parts.get("held"), np.asarray(features["folds"]) if "folds" in features else None)
    tuned_on = frozenset(compress(split.trained.digests, features.get("tuned_on", ())))
    return Member(
        Predictor(config, trunk, branches("head"), index, filled(Scorer(config), "scorer"), entry["temperature"]),
        Record(
            split=split,
            tuned_on=tuned_on,
            outliers=features.get("outliers"),
            **{name: entry[name] for name in RECORD_KEYS},
        ),
        [branches(f"probe{number}") for number in range(entry["probes"])],
    )
