"""Commands that use a model."""

from pathlib import Path
from typing import Annotated

import typer

import ltood
from ltood.gate.rates import DEFAULT_KEEP

from . import options as o
from .terminal import RowPrinter, draw, finish, hint, print_json_line, publish, resumable, say, showing_progress


@o.reads_folders
@o.scores()
def score(
    model: o.ModelFolder,
    images: Annotated[list[str], typer.Argument(help="Image files, folders to search, or - to read paths from stdin.")],
    out: Annotated[
        Path | None, typer.Option(help="A .csv or .jsonl file, or - for JSON Lines on stdout. By default, a table.")
    ] = None,
    *,
    options: "ltood.Options",
    sort_into: o.SortInto = None,
    link: o.Link = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted --out.")] = False,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
) -> None:
    """Name each image, or mark it unknown."""
    piped, out = (True, None) if str(out) == "-" else (False, out)
    o.require(resume, "--resume", out, "--out FILE")
    o.require(link, "--link", sort_into, "--sort-into")
    from ltood.reports.images import score_summary
    from ltood.workflows.score_files import score_files

    loaded, waits = ltood.load(model, device), options.prior == "estimate" or options.group_by is not None
    with resumable("--resume" if out else None), showing_progress(bars=out is not None or waits):
        show = print_json_line if piped else RowPrinter(loaded.classes)
        tally = score_files(loaded, images, options, out, resume, sort_into, link, show, overwrite)
    draw(score_summary(tally), stderr=piped)
    if out:
        hint("report", out, "--html", "scores.html")
    finish(tally.statuses["error"])


@o.reads_labels
@o.scores()
def evaluate(
    model: o.ModelFolder,
    data: o.Data,
    ood: Annotated[list[Path] | None, typer.Option(help="A folder of unknown images. Repeat it for several.")] = None,
    *,
    options: "ltood.Options",
    json: o.Json = None,
    markdown: o.Markdown = None,
    html: o.Html = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
) -> None:
    """Measure a model on labelled test images."""
    from ltood.reports.measures import evaluation_report
    from ltood.storage.outputs import EVALUATION, MARKDOWN, PAGE, claimed

    with claimed(
        {EVALUATION: json, MARKDOWN: markdown, PAGE: html}, [data, *(ood or []), *vars(options).values()], overwrite
    ):
        loaded = ltood.load(model, device)
        result = loaded.evaluate(data, ood or [], **vars(options))
        publish(f"{model.name} on {data.name}", evaluation_report(result), html, markdown, json, result.model_dump())
    finish(result.unreadable)


def report(
    source: Annotated[
        Path, typer.Argument(metavar="MODEL|RESULTS", help="A model, or a file from score, eval or compare.")
    ],
    json: o.Json = None,
    markdown: o.Markdown = None,
    html: o.Html = None,
    overwrite: o.OverwriteFile = False,
) -> None:
    """Show a model or saved results."""
    from ltood.reports.saved import report_on
    from ltood.storage.outputs import FIGURES, MARKDOWN, PAGE, claimed

    with claimed({FIGURES: json, MARKDOWN: markdown, PAGE: html}, [source], overwrite):
        blocks, figures = report_on(source)
        publish(f"Report on {source.name}", blocks, html, markdown, json, figures)


def export(
    model: o.ModelFolder,
    out: Annotated[Path, typer.Option(help="The .onnx file to write.")],
    keep: o.Keep = DEFAULT_KEEP,
    overwrite: o.OverwriteFile = False,
) -> None:
    """Write a model, gate included, as one ONNX file."""
    ltood.export_onnx(ltood.load(model, "cpu"), out, keep=keep, overwrite=overwrite)
    say(f"Wrote {out}. Its metadata holds the class names and the rules for resizing and intensity.")
