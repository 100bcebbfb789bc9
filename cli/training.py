"""Commands that make or change a model."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import ltood

from . import options as o
from .terminal import draw, finish, hint, publish, resumable

if TYPE_CHECKING:
    from ltood.inference.model import Model

TrainingImages = Annotated[
    Path | None, typer.Argument(help="The training images, if they have moved. Only the pascl recipes need them.")
]
GroupBy = Annotated[
    str | None,
    typer.Option(
        metavar="folder|REGEX",
        help="Which images show one specimen: those in one subfolder, or whose names give the same match. "
        "By default, ltood looks for them itself.",
    ),
]


class Vote(StrEnum):
    mean = "mean"
    mode = "mode"


def demo(out: Annotated[Path, typer.Option(help="The folder for its images and model.")] = Path("ltood-demo")) -> None:
    """Train and test on handwritten digits, with no download, in under a minute."""
    from ltood.reports.measures import evaluation_report
    from ltood.workflows import demo as digits

    result = digits.run(out)
    draw(evaluation_report(result))
    hint("score", out / "model", out / "unknown")
    hint("review", out / "model", out / "test", out / "unknown", "--out", out / "labels.csv")


@o.reads_labels
def train(
    data: o.Data,
    out: o.NewModel,
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    outliers: o.Outliers = None,
    val: Annotated[Path | None, typer.Option(help="Labelled images to calibrate on, instead of held-out ones.")] = None,
    group_by: GroupBy = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed repeats a run.")] = 0,
    device: o.Device = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
    overwrite: o.Overwrite = False,
) -> None:
    """Train a model on labelled images."""
    changes = o.pairs(settings)
    with resumable():
        model = ltood.train(
            data,
            out,
            recipe=recipe,
            settings=changes,
            outliers=outliers,
            val=val,
            group_by=group_by,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
        )
    _announce(model, out)


@o.reads_labels
def stage2(
    model: o.ModelFolder, data: TrainingImages = None, settings: o.Settings = None, device: o.Device = None
) -> None:
    """Fit a model's classifier again, or another one with --set classifier=NAME."""
    _announce(ltood.stage2(model, data, settings=o.pairs(settings), device=device), model)


@o.reads_labels
def index(
    model: o.ModelFolder, data: TrainingImages = None, settings: o.Settings = None, device: o.Device = None
) -> None:
    """Build a model's index again, or switch its OOD score with --set score=NAME."""
    _announce(ltood.index(model, data, settings=o.pairs(settings), device=device), model)


@o.reads_labels
def calibrate(
    model: o.ModelFolder,
    data: Annotated[Path | None, typer.Argument(help="Labelled images that the model did not train on.")] = None,
    group_by: GroupBy = None,
    device: o.Device = None,
) -> None:
    """Set the threshold and confidence again, for instance for a new camera or site."""
    _announce(ltood.calibrate(model, data, group_by=group_by, device=device), model)


@o.reads_labels
def add(
    model: o.ModelFolder,
    data: o.Data,
    out: o.NewModel,
    group_by: GroupBy = None,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
) -> None:
    """Teach a model new classes, or more images of old ones, without its training images."""
    old = ltood.load(model, device)
    _announce(ltood.add(old, data, out, group_by=group_by, overwrite=overwrite, device=device), out, old)


@o.reads_labels
def edit(
    model: o.ModelFolder,
    out: o.NewModel,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename a class. If NEW exists, the two are merged.")
    ] = None,
    remove: Annotated[list[str] | None, typer.Option(metavar="CLASS|IMAGE", help="Forget a class or an image.")] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A table of path,label: relabels images, and adds new ones.")
    ] = None,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
) -> None:
    """Correct a model's classes or labels, without training again."""
    names = o.pairs(rename, "--rename")
    old = ltood.load(model, device)
    new = ltood.edit(old, out, rename=names, remove=remove or (), labels=labels, overwrite=overwrite, device=device)
    _announce(new, out, old)


@o.reads_labels
def ensemble(
    models: Annotated[list[Path], typer.Argument(help="Two or more models with the same classes.")],
    out: o.NewModel,
    val: Annotated[Path | None, typer.Option(help="Labelled images that no member trained on.")] = None,
    vote: Annotated[Vote, typer.Option(help="Average the probabilities, or count votes.")] = Vote.mean,
    overwrite: o.Overwrite = False,
    device: o.Device = None,
) -> None:
    """Join several models into one."""
    _announce(ltood.ensemble(models, out, val=val, vote=vote.value, overwrite=overwrite, device=device), out)


@o.reads_labels
def compare(
    data: o.Data,
    vary: Annotated[list[str], typer.Option(metavar="KEY=A,B,C", help="Values to try. Several keys are crossed.")],
    recipe: o.Recipe = None,
    settings: o.Settings = None,
    outliers: o.Outliers = None,
    ood: Annotated[Path | None, typer.Option(help="A folder of unknown images, for AUROC.")] = None,
    test: Annotated[Path | None, typer.Option(help="Labelled test images. They are reported, never ranked on.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Runs of each variant.")] = 1,
    json: o.Json = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
) -> None:
    """Train variants on one split and rank them."""
    values = {
        key: list(dict.fromkeys(map(str.strip, text.split(",")))) for key, text in o.pairs(vary, "--vary").items()
    }
    changes = o.pairs(settings)
    from ltood.reports.measures import comparison_report
    from ltood.storage.outputs import COMPARISON, claimed

    with (
        resumable(flag=None),
        claimed({COMPARISON: json}, [data, recipe, outliers, ood, test, *changes.values()], overwrite),
    ):
        result = ltood.compare(
            data,
            values,
            recipe=recipe,
            settings=changes,
            outliers=outliers,
            ood=ood,
            test=test,
            seeds=seeds,
            device=device,
        )
        publish("Comparison", comparison_report(result), json_file=json, figures=result.model_dump())
    finish(result.unreadable)


def _announce(model: "Model", folder: Path, old: "Model | None" = None) -> None:
    from ltood.reports.measures import changes_report, model_summary
    from ltood.workflows.changes import changes

    draw(changes_report(changes(old, model)) if old else [])
    draw(model_summary(model))
    hint("score", folder, "IMAGES", "--out", "scores.csv")
    finish(model.unreadable)
