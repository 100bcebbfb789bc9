"""Scoring folders into a file, with a tally of what happened."""

import heapq
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from ltood import events
from ltood.data.files import ImageFiles, StrPath
from ltood.inference.counts import Count
from ltood.inference.model import Model
from ltood.inference.scoring import Scoring
from ltood.inference.specimens import groups_in
from ltood.inference.verdicts import Options, columns_for, to_row
from ltood.storage.outputs import SCORES, UNFINISHED_SCORES, check_replaceable, claimed
from ltood.storage.results import ResultFile, Row, unfinished_file
from ltood.storage.sorting import Sorter, sorting
from ltood.system import distributed
from ltood.workflows.piping import STANDARD_STREAM, PipedPaths

EXAMPLES = 24
ADD_ONLY_COLUMNS = ("top", "coverage", "taxonomy")  # options that decide no image's folder


@dataclass
class Tally:
    """A summary of scored rows that stays small: four bytes per image."""

    keep: float | None = None  # None where no share of rejected images is to be expected
    statuses: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    scores: dict[str, array] = field(default_factory=lambda: {"known": array("f"), "unknown": array("f")})
    errors: dict[str, str] = field(default_factory=dict)  # the first few
    examples: dict[str, list[tuple[float, str, str]]] = field(default_factory=dict)  # heaps of rank, path, caption
    marks: Counter[bool] = field(default_factory=Counter)  # for review
    counts: dict[str, Count] = field(default_factory=dict)
    grouped: bool = False

    def add(self, row: Row) -> None:
        status, score = row["status"], row["ood_score"]
        self.statuses[status] += 1
        if status not in self.scores:
            if len(self.errors) < EXAMPLES:
                self.errors[row["path"]] = row["error"]
            return
        self.scores[status].append(score)
        if status == "known":
            self.labels[row["label"]] += 1
        if row.get("review") is not None:
            self.marks[row["review"]] += 1
        ranks = (
            {"Barely accepted": score} if status == "known" else {"Least familiar": score, "Barely rejected": -score}
        )
        for title, rank in ranks.items():
            heap = self.examples.setdefault(title, [])
            item = (rank, row["path"], f"{row['label'] or status}, p = {row['p_value']:.3f}")
            (heapq.heappush if len(heap) < EXAMPLES else heapq.heappushpop)(heap, item)

    @property
    def rejects_too_many(self) -> bool:
        """More than twice the expected number, by more than chance allows."""
        if self.keep is None:
            return False
        expected = (1 - self.keep) * (self.statuses["known"] + self.statuses["unknown"])
        return self.statuses["unknown"] > 2 * expected + 3 * math.sqrt(expected) + 1


def score_files(
    model: Model,
    images: Sequence[StrPath],
    options: Options,
    out: Path | None = None,
    resume: bool = False,
    sort_into: Path | None = None,
    link: bool = False,
    show: Callable[[Row], None] = lambda row: None,
    overwrite: bool = False,
) -> Tally:
    """Rows go to `out`, or to `show` if there is none. Under torchrun, only the first process writes."""
    piped = list(images) == [STANDARD_STREAM]
    files = PipedPaths() if piped else ImageFiles(images)
    group_of = None if piped or options.group_by is None else groups_in(options.group_by, images)
    scoring = Scoring(model, options, group_of=group_of)
    if out and out.name:
        check_replaceable(unfinished_file(out), UNFINISHED_SCORES, [], overwrite)
    with (
        claimed({SCORES: out}, [*images, *vars(options).values()], overwrite),
        sorting_verdicts(scoring, sort_into, images, link) as sorter,
    ):
        return _score(scoring, files, out, resume, sorter, show)


def sorting_verdicts(
    scoring: Scoring, root: Path | None, images: Sequence[StrPath], link: bool
) -> AbstractContextManager[Sorter | None]:
    """A folder stays with the model and the settings that first sorted into it."""
    plain, chosen = vars(Options()), scoring.decider.settings()
    changed = {name: value for name, value in chosen.items() if name not in ADD_ONLY_COLUMNS and value != plain[name]}
    settings = ascii(changed | {"keep": float(scoring.options.keep)})
    sorted_by = {"command": "score", "model": scoring.model.fingerprint(), "setting": settings}
    return sorting(root, images, link, sorted_by, scoring.model.classes, scoring.options.max_error is not None)


def _score(
    scoring: Scoring,
    files: ImageFiles | PipedPaths,
    out: Path | None,
    resume: bool,
    sorter: Sorter | None,
    show: Callable[[Row], None],
) -> Tally:
    model, options, columns = scoring.model, scoring.options, columns_for(scoring.options)
    model.calibration.warn_if_short(options.keep)
    tally, table, paths = (
        Tally(options.keep if options.only is None else None, grouped=options.group_by is not None),
        None,
        iter(files),
    )
    if out:
        identity = {"model": model.fingerprint(), "inputs": ascii([*files.paths, *files.selection.exclude])}
        identity["options"] = ascii((scoring.decider.settings(), sorter and sorter.root, bool(sorter and sorter.link)))
        # With an adaptive prior or groups, every label depends on the whole run, so it starts again.
        table = ResultFile(out, columns, identity, resume and not options.adapts)
        paths = table.remaining(paths)
        for row in table.earlier_rows():
            tally.add(row)
        distributed.gather(None)  # all have read the journal before one adds to it

    def recorded(rows: Iterable[Row]) -> Iterator[Row]:
        for row in rows:
            tally.add(row)
            if sorter and row["status"] != "error" and distributed.is_writer():
                sorter.place(row["path"], row["label"], row.get("review"))
            yield row

    judge = scoring.judge_promptly if isinstance(files, PipedPaths) else scoring.judge
    judged = events.track(judge(paths), "Scoring", files.count, done=tally.statuses.total())
    rows = recorded(to_row(one.result, columns) for one in scoring.label(judged))
    if table and distributed.is_writer():
        table.write(rows)
    for row in rows:
        show(row)
    if options.prior == "estimate":
        tally.counts = scoring.decider.counts()
    return tally
