"""A review in progress: what a person can see and do, whatever the page that shows it."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np

from ltood import events
from ltood.data.files import ImageFiles, StrPath
from ltood.data.labelled import read_labelled
from ltood.data.mistakes import check_spelling
from ltood.data.tables import FORMULA_ERROR, clean_name
from ltood.errors import LtoodError
from ltood.inference.model import Model
from ltood.inference.scoring import Scoring
from ltood.inference.specimens import GroupOf, groups_in
from ltood.inference.verdicts import Options
from ltood.storage.outputs import claimed
from ltood.workflows.changes import Changes, changes
from ltood.workflows.inspect import inspect
from ltood.workflows.reviewing import teaching
from ltood.workflows.reviewing.background import Background
from ltood.workflows.reviewing.decisions import LABELS, Decision, Decisions, Fate
from ltood.workflows.reviewing.ledger import Ledger, Step
from ltood.workflows.reviewing.order import teaching_order
from ltood.workflows.reviewing.piles import Pile, piles_of, suspect_piles
from ltood.workflows.reviewing.verdicts import verdicts_on
from ltood.workflows.reviewing.view import View
from ltood.workflows.running import folder_of, load

Action = Literal["confirm", "suggestion", "label", "discard", "reopen"]
MOST_SIMILAR = 500
LONGEST_LABEL = 200


@contextmanager
def reviewing(
    model: Model, images: Sequence[StrPath], out: Path, options: Options, data: Path | None = None
) -> Iterator["Review"]:
    """Check all that is quick to check, then score the images in the background."""
    if out.suffix.lower() != ".csv":
        raise LtoodError(f"the labels are written as CSV; give --out a name that ends in .csv, not {out.name}")
    group_of = None if options.group_by is None else groups_in(options.group_by, images)
    Scoring(model, options, group_of=group_of)
    model.calibration.warn_if_short(options.keep)
    with claimed({LABELS: out}, [*images, data, *vars(options).values()], False):
        review = Review(model, ImageFiles(images), Decisions(out), options, data, group_of)
        try:
            yield review
        finally:
            review.background.stop()


class Review:
    """Callers on several threads hold `lock` while they read or change the decisions."""

    def __init__(
        self,
        model: Model,
        files: ImageFiles,
        decisions: Decisions,
        options: Options,
        data: Path | None,
        group_of: GroupOf | None,
    ) -> None:
        self.first_model, self.options, self.data = model, options, data
        self.ledger, self.lock, self.background = Ledger(decisions), threading.RLock(), Background()
        self.ledger.enrol(files)
        self.given = len(self.ledger.paths)  # the suspects come after these
        self._groups = {path: group_of(path) for path in self.ledger.paths} if group_of else {}
        self._data_labels = {one.path: one.label for one in read_labelled(data)} if data else {}
        self._suspects: list[Pile] = []
        self.view: View | None = None  # until the images are scored
        self.version = ""  # equal for views in which each number stands for the same image and the same verdict
        self.lesson: Changes | None = None  # what the last teaching changed
        self.background.start(self._open)

    def seen(self) -> View:
        if self.view is None:
            raise LtoodError("the images are not scored yet")
        return self.view

    def piles(self) -> list[tuple[Pile, int]]:
        """Each pile with its number of undecided images."""
        return [(pile, len(self.ledger.undecided(pile.images))) for pile in self.seen().piles.values()]

    def pile(self, key: str) -> Pile:
        """With the images that are in it now."""
        kind, _, name = key.partition(":")
        if kind == "labelled":
            return Pile("labelled", self.ledger.decided_as(name), name, name)
        if kind == "discarded":
            return Pile("discarded", self.ledger.decided_as(Fate.DISCARDED))
        if (whole := self.seen().piles.get(key)) is None:
            raise LtoodError("there is no such pile; reload the page")
        return Pile(whole.kind, self.ledger.undecided(whole.images), whole.name, whole.like)

    def more_like(self, images: Sequence[int]) -> Pile:
        """The undecided images that are most like these, from all the piles."""
        verdicts = self.seen().verdicts
        among = self.ledger.undecided(np.flatnonzero(verdicts.chances[:, 0]))
        return Pile("similar", verdicts.most_like(images, among)[:MOST_SIMILAR])

    def classes(self) -> list[str]:
        return sorted({*self.seen().model.classes, *self.ledger.decisions.labels.values()}, key=str.casefold)

    def act(self, action: Action, images: Sequence[int], pile: str, label: str = "") -> list[int]:
        """Record one step, and return the images that it applies to. It is on disk when this returns."""
        view, name = self.seen(), self._class_name(label) if action == "label" else None

        def outcome(image: int) -> Decision | None:
            if action in ("discard", "reopen"):
                return Fate.DISCARDED if action == "discard" else Fate.OPEN
            if action == "label":
                return name if view.readable(image) else None
            return view.claim(image, pile).label if action == "confirm" else view.claim(image, pile).suggestion

        if decided := {image: decision for image in images if (decision := outcome(image))}:
            self.ledger.decide(decided, pile)
        return list(decided)

    def undo(self) -> Step:
        if not self.ledger.history:
            raise LtoodError("there is nothing to undo")
        return self.ledger.undo()

    def teach(self) -> None:
        """Start from the first model each time, so that a decision that was taken back is unlearnt too."""
        self.seen()
        if self.background.busy:
            raise LtoodError("the model is already being taught")
        self.background.start(self._teach)

    def _class_name(self, typed: str) -> str:
        name = clean_name(typed)
        if not 0 < len(name) <= LONGEST_LABEL or len(name.splitlines()) > 1 or FORMULA_ERROR.fullmatch(name):
            raise LtoodError(f"give the class a name of one line and up to {LONGEST_LABEL} characters")
        check_spelling([name], self.classes())
        return name

    def _open(self) -> None:
        model = self.first_model
        if folder := self.ledger.decisions.taught_from(model.fingerprint()):
            try:
                model = load(folder, str(model.device))
            except LtoodError as error:
                events.warn(f"Going back to the model that was given: {error}.")
        if self.data:
            self._find_suspects(self.data)
        self._sort_by(model)

    def _find_suspects(self, data: Path) -> None:
        config = self.first_model.predictors[0].config
        settings = {key: getattr(config, key) for key in ("backbone", "weights", "image_size", "resize")}
        suspects = inspect(data, deep=True, settings=settings if config.frozen else {}).suspects
        if suspects:
            with self.lock:
                self._suspects = list(suspect_piles(suspects, self._data_labels, self.ledger.enrol))

    def _teach(self) -> None:
        model = teaching.teach(self.first_model, self.ledger.decisions)
        self._sort_by(model, changes(self.seen().model, model))
        with self.lock:  # last, so that a restart never opens a model that the options do not suit
            self.ledger.decisions.record_teaching(self.first_model.fingerprint(), folder_of(model))

    def _sort_by(self, model: Model, lesson: Changes | None = None) -> None:
        options = teaching.options_for(model, self.first_model, self.options)
        group_of = (lambda path: self._groups.get(path, "")) if self._groups else None  # suspects stand alone
        verdicts = verdicts_on(model, self.ledger.paths, options, group_of)
        piles = [*self._suspects, *piles_of(model, verdicts, self.given, self.options.keep)]
        if not teaching.obstacle(model):
            piles.insert(
                0, Pile("teach", teaching_order(model, verdicts, self.ledger.undecided(np.arange(self.given))))
            )
        view, identity = View(model, verdicts, piles), (model.fingerprint(), self.options, self.ledger.paths)
        version = hashlib.sha256(ascii(identity).encode()).hexdigest()[:16]
        with self.lock:
            self.view, self.version, self.lesson = view, version, lesson
