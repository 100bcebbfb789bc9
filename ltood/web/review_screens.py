"""What the review page is told, as JSON. Images are named by number, so that the page never gives a path."""

import os
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, BaseModel

from ltood.data.files import StrPath
from ltood.reports.blocks import Table, Text, printable
from ltood.reports.measures import changes_report
from ltood.workflows.changes import Changes
from ltood.workflows.reviewing import teaching
from ltood.workflows.reviewing.decisions import Fate
from ltood.workflows.reviewing.piles import Pile, PileKind
from ltood.workflows.reviewing.review import Review
from ltood.workflows.reviewing.view import View
from ltood.workflows.running import folder_of

CARDS_AT_ONCE = 120
Shown = Annotated[str, AfterValidator(printable)]  # text that the page never sends back


class Progress(BaseModel):
    task: Shown
    done: int
    total: int | None


class PileEntry(BaseModel):
    key: str
    kind: PileKind
    name: str
    count: int


class Lesson(BaseModel):
    summary: list[str]
    tables: list[Table]


class Sorted(BaseModel):
    version: str
    revision: int
    model: Shown
    images: int
    decided: int
    piles: list[PileEntry]
    classes: list[str]
    can_undo: bool
    cannot_teach: str | None
    lesson: Lesson | None


class State(BaseModel):
    run: str
    labels_file: Shown
    busy: bool
    progress: Progress | None
    failure: Shown | None
    sorted: Sorted | None


class Card(BaseModel):
    image: int
    name: Shown
    error: Shown | None
    label: str | None
    confidence: float | None
    suggestion: str | None
    decision: str | None


class TrainingImage(BaseModel):
    number: int
    label: str
    name: Shown


class Contents(BaseModel):
    key: str
    kind: PileKind
    name: str
    images: list[int]
    cards: list[Card]  # the first few
    like: str | None
    examples: list[TrainingImage]


class Detail(BaseModel):
    path: Shown
    status: str
    p_value: float | None
    note: Shown | None
    top: list[tuple[str, float]]


def state(review: Review, run: str) -> State:
    busy, progress = review.background.busy, review.background.progress  # first, so that no result is missed
    with review.lock:
        return State(
            run=run,
            labels_file=str(review.ledger.decisions.file),
            busy=busy,
            progress=Progress(**vars(progress)) if progress else None,
            failure=review.background.failure,
            sorted=_sorted(review) if review.view else None,
        )


def _sorted(review: Review) -> Sorted:
    ledger, model = review.ledger, review.seen().model
    ledger.notice_edits()
    totals = ledger.totals()
    piles = [PileEntry(key=pile.key, kind=pile.kind, name=pile.name, count=count) for pile, count in review.piles()]
    for label in sorted((decision for decision in totals if isinstance(decision, str)), key=str.casefold):
        piles.append(PileEntry(key=f"labelled:{label}", kind="labelled", name=label, count=totals[label]))
    if Fate.DISCARDED in totals:
        piles.append(PileEntry(key="discarded:", kind="discarded", name="", count=totals[Fate.DISCARDED]))
    return Sorted(
        version=review.version,
        revision=ledger.revision,
        model=_from_here(folder_of(model)),
        images=len(ledger.paths),
        decided=len(ledger.paths) - totals.get(Fate.OPEN, 0),
        piles=piles,
        classes=review.classes(),
        can_undo=bool(ledger.history),
        cannot_teach=teaching.obstacle(model),
        lesson=_lesson(review.lesson) if review.lesson else None,
    )


def _lesson(changed: Changes) -> Lesson:
    report = changes_report(changed)
    summary = [block.text for block in report if isinstance(block, Text)]
    return Lesson(summary=summary, tables=[block for block in report if isinstance(block, Table)])


def contents(review: Review, pile: Pile) -> Contents:
    images = pile.images.tolist()
    return Contents(
        key=pile.key,
        kind=pile.kind,
        name=pile.name,
        images=images,
        cards=cards(review, images[:CARDS_AT_ONCE], pile.key),
        like=pile.like,
        examples=training_images(review.seen(), review.seen().examples_of(pile.like)),
    )


def cards(review: Review, images: Sequence[int], pile: str) -> list[Card]:
    view = review.seen()
    return [
        Card(
            image=image,
            name=os.path.basename(review.ledger.paths[image]),
            error=view.verdicts.rows[image]["error"],
            decision=decision if isinstance(decision := review.ledger.decision(image), str) else None,
            **view.claim(image, pile)._asdict(),
        )
        for image in images
    ]


def detail(review: Review, image: int) -> Detail:
    verdicts = review.seen().verdicts
    row = verdicts.rows[image]
    remarks = (
        row["note"],
        row.get("name") and f"{row['rank']}: {row['name']}",
        row.get("group") and f"group: {row['group']}",
    )
    cells = {"status": row["status"], "p_value": row["p_value"], "note": "; ".join(filter(None, remarks)) or None}
    return Detail(path=_from_here(row["path"]), top=verdicts.top_labels(image), **cells)


def _from_here(path: StrPath) -> str:
    return os.fspath(path).removeprefix(os.path.join(os.getcwd(), ""))


def training_images(view: View, numbers: Sequence[int]) -> list[TrainingImage]:
    examples = view.training
    return [
        TrainingImage(number=number, label=examples[number].label, name=os.path.basename(examples[number].path))
        for number in numbers
    ]
