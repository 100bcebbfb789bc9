"""`--group-by`: one verdict for all the images of a specimen, track or burst."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ltood.data.files import StrPath, walk
from ltood.data.groups import group_namer, grouped_by
from ltood.data.labelled import Example
from ltood.errors import LtoodError
from ltood.gate.calibration import Calibration
from ltood.inference.spool import spooled
from ltood.inference.verdicts import Judged, Result

GroupOf = Callable[[str], str]  # from a path; empty for an image that stands alone
PRIOR_GROUPS = 10  # the held-out groups are believed as if this many more had been copies of one picture


def groups_in(rule: str, inputs: Sequence[StrPath]) -> GroupOf:
    """For files and folders to score. Images that lie loose beside a given folder's subfolders stand alone."""
    if rule == "column":
        raise LtoodError("--group-by column is for eval with a table; give 'folder' or a regular expression")
    namer = group_namer(rule)
    roots = {os.path.abspath(given) for given in inputs}
    listings = (walk(root, Counter(), set()) if os.path.isdir(root) else [root] for root in roots)
    found = {namer(path) for paths in listings for path in paths} - {""}
    if roots and not found:
        raise LtoodError(f"--group-by found no groups: no file name matches '{rule}'")
    loose = roots & {str(parent) for group in found for parent in Path(group).parents} if rule == "folder" else set()

    def group(path: str) -> str:
        name = namer(path)
        return "" if not name or name in loose else name if os.path.isabs(path) else os.path.relpath(name)

    return group


def labelled_groups(examples: list[Example], rule: str, ood: Sequence[StrPath]) -> tuple[list[Example], GroupOf]:
    """For test images and folders of unknown ones. Such a folder is no group, as a class's own is none."""
    if rule != "column":
        examples = grouped_by([one._replace(group="") for one in examples], rule)
    elif not any(one.group for one in examples):
        raise LtoodError("--group-by column found no groups; give a table with a group column")
    given, roots = {one.path: one.group for one in examples}, {os.path.abspath(folder) for folder in ood}
    namer = None if rule == "column" else group_namer(rule)

    def group(path: str) -> str:
        name = given[path] if path in given else namer(path) if namer else ""
        return "" if name in roots else name

    return examples, group


def score_correlation(held: Calibration) -> float:
    """How alike the scores of one group's images are: from 0 to 1, and 1 if no held-out group shows otherwise."""
    sizes = np.bincount(held.groups)
    scores = held.scores.clip(*np.quantile(held.scores, [0.005, 0.995])).astype(float)
    offsets = scores - (np.bincount(held.groups, scores) / sizes.clip(1))[held.groups]
    within = np.bincount(held.groups, offsets**2)[sizes > 1] / (sizes[sizes > 1] - 1)
    return float(np.clip(1 - within.sum() / (len(within) + PRIOR_GROUPS) / (scores.var() + 1e-12), 0, 1))


@dataclass
class _Sums:
    images: int = 0
    score: float = 0.0
    probabilities: np.ndarray | float = 0.0
    features: np.ndarray | float = 0.0

    def add(self, judged: Judged) -> None:
        assert judged.result.ood_score is not None and judged.probabilities is not None and judged.features is not None
        self.images += 1
        self.score += judged.result.ood_score
        self.probabilities = self.probabilities + judged.probabilities
        self.features = self.features + judged.features


class Specimens:
    def __init__(self, held: Calibration, group_of: GroupOf) -> None:
        self.group_of, self.correlation = group_of, score_correlation(held)
        self.typical = float(np.average(held.scores, weights=held.weights))

    def judge_together(
        self, stream: Iterable[Judged], decide: Callable[[list[Judged]], Iterable[Judged]]
    ) -> Iterator[Judged]:
        """`decide` gets one stand-in per group. Each image then gets its group's verdict, in the order that it came."""
        sums: dict[tuple[str, str | None], _Sums] = {}

        def noted() -> Iterator[tuple[tuple[str, str | None], Result, str]]:
            for judged in stream:
                group = self.group_of(str(judged.result.path))
                key = group, None if group else judged.result.path
                if not judged.result.error:
                    sums.setdefault(key, _Sums()).add(judged)
                yield key, replace(judged.result, group=group or None), judged.digest

        with spooled(noted()) as images:
            verdicts = dict(zip(sums, list(decide(list(map(self._stand_in, sums.values()))))))
            for key, own, digest in images:
                if own.error:
                    yield Judged(own, digest=digest)
                    continue
                shared = verdicts[key].result
                note = "; ".join(filter(None, (own.note, shared.note))) or None
                yield replace(
                    verdicts[key], result=replace(shared, path=own.path, group=own.group, note=note), digest=digest
                )

    def _stand_in(self, sums: _Sums) -> Judged:
        """A mean of several scores strays less than one does. It is stretched to match, so that one gate fits all."""
        spread = math.sqrt(self.correlation + (1 - self.correlation) / sums.images)
        score = self.typical + (sums.score / sums.images - self.typical) / spread
        probabilities, features = (np.divide(total, sums.images) for total in (sums.probabilities, sums.features))
        return Judged(Result(None, "known", ood_score=score), probabilities, features=features)
