"""Grouping the rejected images into candidates for new classes."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score
from torch import Tensor

from ltood import events
from ltood.data.encoded import Unreadable
from ltood.data.files import ImageFiles, StrPath
from ltood.data.grids import Frame
from ltood.errors import LtoodError
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference.model import Model, listed
from ltood.inference.recognizer import Member
from ltood.inference.scoring import Scoring
from ltood.inference.verdicts import Options
from ltood.network.branch import class_means
from ltood.storage.outputs import GROUPS, claimed
from ltood.storage.results import write_csv
from ltood.storage.sorting import Sorter, sorting
from ltood.system import distributed
from ltood.workflows.running import ModelOrFolder, load

SMALLEST_GROUP = 4
MAX_LINKED = 6000  # linkage is quadratic; further images join the group that they are nearest to
KNOWN_CLASSES, KNOWN_PER_CLASS = 80, 20


@dataclass(frozen=True)
class Group:
    name: str
    paths: list[str]  # the most typical first
    nearest_class: str
    similarity: float


@dataclass(frozen=True)
class Discovery:
    accepted: int
    groups: list[Group]  # the largest first
    strays: list[str]
    unreadable: Unreadable


@torch.no_grad()
def discover(
    model: ModelOrFolder,
    images: StrPath | Iterable[StrPath] | Frame,
    *,
    out: StrPath | None = None,
    keep: float = DEFAULT_KEEP,
    sort_into: StrPath | None = None,
    link: bool = False,
    overwrite: bool = False,
    progress: events.Listener | None = None,
) -> Discovery:
    """Group the images that the gate rejects. `out` gets path,group rows, and `sort_into` one folder per group."""
    model, given = load(model), list(listed(images))
    if others := [one for one in given if not isinstance(one, str | os.PathLike)]:
        raise LtoodError(f"discover cannot group a {type(others[0]).__name__}; give files or folders")
    sorted_by = {"command": "discover", "model": model.fingerprint(), "--keep": str(float(keep))}
    with (
        events.listening(progress),
        claimed({GROUPS: out}, given, overwrite),
        sorting(sort_into, given, link, sorted_by) as sorter,
    ):
        found = _find_groups(model, ImageFiles(given), keep)
        if sorter:
            found = replace(found, groups=list(_renamed(found.groups, sorter)))
        rows = [{"path": path, "group": group.name} for group in found.groups for path in group.paths]
        if out and distributed.is_writer():
            write_csv(Path(out), ["path", "group"], rows + [{"path": path, "group": ""} for path in found.strays])
        if sorter and distributed.is_writer():  # strays are left out, so that the folder can go straight to `add`
            for row in rows:
                sorter.place(row["path"], row["group"])
    return found


def _renamed(groups: list[Group], sorter: Sorter) -> Iterator[Group]:
    """Numbers go on after an earlier run's. Only a group that is wholly in one folder already takes its name."""
    taken = [int(match[1]) for name in sorter.present if (match := re.match(r"group-(\d+)", name, re.IGNORECASE))]
    numbers = count(max(taken, default=0) + 1)
    for group in groups:
        folders = {sorter.earlier_folder(path) for path in group.paths}
        yield replace(group, name=(folders.pop() if len(folders) == 1 else None) or _group_name(next(numbers)))


def _group_name(number: int) -> str:
    return f"group-{number:02}"


def _find_groups(model: Model, files: ImageFiles, keep: float) -> Discovery:
    """Average linkage on cosine distance, cut at the distance that best recovers the model's own classes."""
    predictor, paths, unreadable, outputs = model.predictors[0], [], Unreadable(), []
    model.calibration.warn_if_short(keep)
    for judged in events.track(Scoring(model, Options(keep), cached=True).judge(files), "Scoring", len(files)):
        if judged.result.error:
            unreadable[str(judged.result.path)] = judged.result.error
        elif judged.features is not None:
            paths.append(str(judged.result.path))
            outputs.append(judged.features)
    accepted = len(files) - len(paths) - len(unreadable)
    if len(paths) < SMALLEST_GROUP:
        return Discovery(accepted, [], paths, unreadable)

    features = torch.from_numpy(np.stack(outputs))
    points, to_main = (
        F.normalize(features),
        predictor.branches.main.neck if predictor.trunk.gives_features else torch.nn.Identity(),
    )
    numbers = _cluster(points, _class_radius(model.members[0]))
    sizes = np.bincount(numbers + 1)[1:]
    groups = []
    for rank, number in enumerate((k for k in np.argsort(-sizes, kind="stable") if sizes[k] >= SMALLEST_GROUP), 1):
        rows = np.flatnonzero(numbers == number)
        typical = rows[(points[rows] @ points[rows].mean(0)).argsort(descending=True).numpy()]
        centre = F.normalize(to_main(features[rows].to(model.device))).mean(0, keepdim=True)
        cosine, label = predictor.index.cosines("means", centre, 1)
        groups.append(
            Group(_group_name(rank), [paths[row] for row in typical], model.classes[int(label)], float(cosine))
        )
    grouped = {path for group in groups for path in group.paths}
    return Discovery(accepted, groups, [path for path in paths if path not in grouped], unreadable)


_link = partial(linkage, method="average", metric="cosine")


def _class_radius(member: Member) -> float:
    """The tightest cut that does nearly as well as any on known images: two pure groups beat one mixed."""
    rng, trained = np.random.default_rng(0), member.record.split.trained
    labels = trained.labels(trained.classes()).numpy()
    largest = np.argsort(-np.bincount(labels), kind="stable")[:KNOWN_CLASSES]
    rows = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:KNOWN_PER_CLASS] for label in largest])
    if member.predictor.trunk.gives_features:
        points = trained.inputs[torch.from_numpy(rows)].numpy()
    else:
        points = member.predictor.index.search("images").vectors().numpy()[rows]
    tree = _link(points)
    cuts = np.linspace(0, tree[-1, 2], 80)
    agreement = np.array([adjusted_rand_score(labels[rows], fcluster(tree, cut, "distance")) for cut in cuts])
    return float(cuts[np.argmax(agreement >= 0.95 * agreement.max())])


def _cluster(points: Tensor, radius: float) -> np.ndarray:
    """A group number per point, or -1."""
    order = np.random.default_rng(0).permutation(len(points))
    linked, rest = order[:MAX_LINKED], order[MAX_LINKED:]
    numbers = np.full(len(points), -1)
    numbers[linked] = fcluster(_link(points[linked].numpy()), radius, "distance") - 1
    means = class_means(points[linked], torch.from_numpy(numbers[linked]), numbers.max() + 1)
    for rows in np.array_split(rest, len(rest) // 1024 + 1):
        nearest = (points[rows] @ means.T).max(1)  # the mean cosine to a group's images
        numbers[rows] = torch.where(1 - nearest.values <= radius, nearest.indices, -1).numpy()
    return numbers
