"""A model to and from its folder. JSON, safetensors and FAISS only: loading runs no code from the files."""

import json
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

import ltood
from ltood import distributed
from ltood.bank import Bank
from ltood.config import Config
from ltood.data.labelled import Example
from ltood.errors import LtoodError, first_line
from ltood.gate.calibration import Calibration
from ltood.gate.index import FeatureIndex
from ltood.gate.search import FaissSearch
from ltood.member import Head, Member
from ltood.methods.classifiers import CLASSIFIERS
from ltood.model.backbone import create_backbone
from ltood.model.branch import Branch
from ltood.model.lean_vit import VitShape
from ltood.model.trunk import Trunk
from ltood.recognizer import Model
from ltood.saving.folder import read_file, read_manifest, write_folder
from ltood.saving.tensors import fill, prefixed, tensors_of, to_bytes, under

MODEL_FIELDS = ("unreadable", "run", "vote", "temperature", "jointly_calibrated")
MEMBER_FIELDS = ("seed", "class_sizes", "levels", "temperature")


def save_model(model: Model, folder: Path) -> None:
    if not distributed.is_writer():
        return
    held = {field.name: torch.from_numpy(getattr(model.calibration, field.name)) for field in fields(Calibration)}
    files, members = {"calibration.safetensors": to_bytes(held)}, []
    for number, member in enumerate(model.members):
        files |= {f"{number}-{role}": content for role, content in _member_files(member).items()}
        members.append(
            {name: getattr(member, name) for name in MEMBER_FIELDS}
            | {"config": member.config.model_dump(), "width": member.head.main.width, "vit": member.trunk.vit}
            | {"probes": len(member.probes), "searches": list(member.head.index.searches)}
        )
    manifest = {"written_by": ltood.__version__, "classes": model.classes, "members": members}
    write_folder(folder, manifest | {name: getattr(model, name) for name in MODEL_FIELDS}, files)


def _member_files(member: Member) -> dict[str, bytes]:
    weights = prefixed("head", tensors_of(member.head)) | prefixed("scorer", tensors_of(member.scorer))
    for number, probe in enumerate(member.probes):  # without their index, which is quick to build again
        weights |= prefixed(
            f"probe{number}", {k: v for k, v in tensors_of(probe).items() if not k.startswith("index.")}
        )
    banks = {name: bank for name, bank in (("trained", member.trained), ("held", member.held)) if bank is not None}
    features = {
        name: bank.inputs for name, bank in banks.items() if isinstance(bank.inputs, Tensor) and len(bank.inputs)
    }
    if member.outliers is not None:
        features["outliers"] = member.outliers
    if member.folds is not None:
        features["folds"] = torch.from_numpy(member.folds)
    listing = {name: {"examples": bank.examples, "digests": bank.digests} for name, bank in banks.items()}
    return {
        "trunk.safetensors": to_bytes(member.trunk.state),
        "head.safetensors": to_bytes(weights),
        "features.safetensors": to_bytes(features),
        "images.json": json.dumps(listing).encode(),
    } | {f"index-{name}.faiss": member.head.index.search(name).to_bytes() for name in member.head.index.searches}


def load_model(folder: Path, device: torch.device) -> Model:
    try:
        manifest = read_manifest(folder)
        read = partial(read_file, folder, manifest)
        with torch.random.fork_rng(devices=[]):
            members = [
                _load_member(entry, manifest["classes"], partial(_read_role, read, number), device)
                for number, entry in enumerate(manifest["members"])
            ]
        held = {
            name: values.numpy() for name, values in safetensors.torch.load(read("calibration.safetensors")).items()
        }
        return Model(members, Calibration(**held), **{name: manifest[name] for name in MODEL_FIELDS})
    except torch.OutOfMemoryError:
        raise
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
    banks = {
        name: Bank(features.get(name, torch.empty(0)), [Example(*row) for row in part["examples"]], part["digests"])
        for name, part in json.loads(read("images.json")).items()
    }

    def build(name: str, index: FeatureIndex | None = None) -> Head:
        body = create_backbone(config, load_weights=False) if config.branch_at == "input" else None
        head = Head(Branch(config, entry["width"], len(classes), body))
        head.auxiliary = CLASSIFIERS[config.classifier](config, head.main)
        if index is not None:
            head.index = index
        fill(head, under(name, weights))
        return head.to(device).eval()

    index = FeatureIndex(entry["width"], banks["trained"].labels(classes), config.score == "plda")
    index.searches.update({name: FaissSearch.from_bytes(read(f"index-{name}.faiss")) for name in entry["searches"]})
    member = Member(
        config=config,
        classes=classes,
        trunk=Trunk(config, state, entry["vit"] and VitShape(*entry["vit"]), device),
        head=build("head", index),
        trained=banks["trained"],
        outliers=features.get("outliers"),
        held=banks.get("held"),
        folds=np.asarray(features["folds"]) if "folds" in features else None,
        probes=[build(f"probe{number}") for number in range(entry["probes"])],
        **{name: entry[name] for name in MEMBER_FIELDS},
    )
    fill(member.scorer, under("scorer", weights))
    return member
