"""Grouping the unfamiliar images into candidates for new classes."""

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
SMALLEST_INSIDE = 8  # for a group that has too few rejected images; a burst of one known specimen is seldom so long
BORDERLINE = 0.25  # accepted images with a p-value up to this may join a group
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
    borderline: int = 0  # how many of the grouped images were accepted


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
    """Group the rejected and nearly rejected images. `out` gets path,group rows, and `sort_into` a folder each."""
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
    results, unreadable, outputs = [], Unreadable(), []
    model.calibration.warn_if_short(keep)
    for judged in events.track(Scoring(model, Options(keep), cached=True).judge(files), "Scoring", len(files)):
        if judged.result.error:
            unreadable[str(judged.result.path)] = judged.result.error
        elif judged.result.status == "unknown" or (judged.result.p_value or 0) <= BORDERLINE:
            results.append(judged.result)
            outputs.append(torch.as_tensor(judged.features))
    paths, rejected = [str(one.path) for one in results], np.array([one.status == "unknown" for one in results], bool)
    groups, strays = [], rejected.copy()
    if len(paths) >= SMALLEST_GROUP:
        features = torch.stack(outputs)
        for rank, rows in enumerate(_new_kinds(model.members[0], F.normalize(features), rejected), 1):
            groups.append(_group(model, _group_name(rank), [paths[row] for row in rows], features[rows]))
            strays[rows] = False
    accepted = len(files) - int(rejected.sum()) - len(unreadable)
    borderline = sum(len(group.paths) for group in groups) - int((rejected & ~strays).sum())
    return Discovery(accepted, groups, [paths[row] for row in np.flatnonzero(strays)], unreadable, borderline)


def _new_kinds(member: Member, points: Tensor, rejected: np.ndarray) -> list[np.ndarray]:
    """The rows of each group, the largest first. An accepted image must be nearer to its group than to any class."""
    trained = member.record.split.trained
    known, labels = F.normalize(member.descriptions().float()), trained.labels(trained.classes())
    radius, means = _class_radius(known.numpy(), labels.numpy()), class_means(known, labels, int(labels.max()) + 1)
    clusters, wanted = _cluster(points, radius), rejected.copy()
    for rows in clusters:
        to_the_others = (points[rows] @ points[rows].sum(0) - 1) / (len(rows) - 1)
        wanted[rows] |= (to_the_others > (points[rows] @ means.T).amax(1)).numpy()
    if not wanted.all():
        clusters = [np.flatnonzero(wanted)[rows] for rows in _cluster(points[wanted], radius)]
    return [rows for rows in clusters if rejected[rows].sum() >= SMALLEST_GROUP or len(rows) >= SMALLEST_INSIDE]


def _group(model: Model, name: str, paths: list[str], features: Tensor) -> Group:
    predictor, points = model.predictors[0], F.normalize(features)
    to_main = predictor.branches.main.neck if predictor.trunk.gives_features else torch.nn.Identity()
    centre = F.normalize(to_main(features.to(model.device))).mean(0, keepdim=True)
    cosine, label = predictor.index.cosines("means", centre, 1)
    typical = (points @ points.mean(0)).argsort(descending=True).tolist()
    return Group(name, [paths[row] for row in typical], model.classes[int(label)], float(cosine))


_link = partial(linkage, method="average", metric="cosine")


def _class_radius(known: np.ndarray, labels: np.ndarray) -> float:
    """The tightest cut that does nearly as well as any on known images: two pure groups beat one mixed."""
    rng = np.random.default_rng(0)
    largest = np.argsort(-np.bincount(labels), kind="stable")[:KNOWN_CLASSES]
    rows = np.concatenate([rng.permutation(np.flatnonzero(labels == label))[:KNOWN_PER_CLASS] for label in largest])
    tree = _link(known[rows])
    cuts = np.linspace(0, tree[-1, 2], 80)
    agreement = np.array([adjusted_rand_score(labels[rows], fcluster(tree, cut, "distance")) for cut in cuts])
    return float(cuts[np.argmax(agreement >= 0.95 * agreement.max())])


def _cluster(points: Tensor, radius: float) -> list[np.ndarray]:
    """The rows of each cluster that is large enough, the largest first."""
    if len(points) < SMALLEST_GROUP:
        return []
    order = np.random.default_rng(0).permutation(len(points))
    linked, rest = order[:MAX_LINKED].tolist(), order[MAX_LINKED:]
    numbers = np.full(len(points), -1)
    numbers[linked] = fcluster(_link(points[linked].numpy()), radius, "distance") - 1
    means = class_means(points[linked], torch.from_numpy(numbers[linked]), numbers.max() + 1)
    for rows in np.array_split(rest, len(rest) // 1024 + 1):
        nearest = (points[rows.tolist()] @ means.T).max(1)  # the mean cosine to a group's images
        numbers[rows] = torch.where(1 - nearest.values <= radius, nearest.indices, -1).numpy()
    sizes = np.bincount(numbers + 1)[1:]
    return [np.flatnonzero(numbers == k) for k in np.argsort(-sizes, kind="stable") if sizes[k] >= SMALLEST_GROUP]
