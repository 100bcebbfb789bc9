"""Commands for looking at images."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import ltood
from ltood.data.selection import selected
from ltood.gate.rates import DEFAULT_KEEP

from . import options as o
from .terminal import finish, hint, publish, say


@o.reads_labels
def inspect(
    data: o.Data,
    deep: Annotated[bool, typer.Option("--deep", help="Also find near-duplicates, wrong labels and strays.")] = False,
    settings: o.Settings = None,
    json: o.Json = None,
    html: o.Html = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
) -> None:
    """Check a data set before training."""
    changes = o.pairs(settings)
    from ltood.reports.images import inspection_report
    from ltood.storage.outputs import INSPECTION, PAGE, claimed

    with claimed({INSPECTION: json, PAGE: html}, [data, *changes.values()], overwrite):
        found = ltood.inspect(data, deep=deep, settings=changes, device=device)
        publish(f"Inspection of {data.name}", inspection_report(found), html, json_file=json, figures=asdict(found))
    hint("train", data, *selected().options(), "--out", "model")
    finish(found.unreadable)


def explain(
    model: o.ModelFolder,
    image: Annotated[Path, typer.Argument(help="One image file.")],
    keep: o.Keep = DEFAULT_KEEP,
    html: o.Html = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
) -> None:
    """Show why an image got its verdict."""
    from ltood.reports.images import explanation_report
    from ltood.storage.outputs import PAGE, claimed

    with claimed({PAGE: html}, [image], overwrite):
        why = ltood.explain(ltood.load(model, device), image, keep=keep, heat=html is not None)
        publish(f"Verdict on {image.name}", explanation_report(why), html)


@o.reads_folders
def discover(
    model: o.ModelFolder,
    images: o.Images,
    out: Annotated[
        Path | None, typer.Option(help="A CSV file of path,group for the rejected and the grouped images.")
    ] = None,
    keep: o.Keep = DEFAULT_KEEP,
    sort_into: o.SortInto = None,
    link: o.Link = False,
    html: o.Html = None,
    overwrite: o.OverwriteFile = False,
    device: o.Device = None,
) -> None:
    """Group the unfamiliar images into candidates for new classes."""
    o.require(link, "--link", sort_into, "--sort-into")
    from ltood.reports.images import discovery_report
    from ltood.storage.outputs import PAGE, claimed

    with claimed({PAGE: html}, images, overwrite):
        found = ltood.discover(
            ltood.load(model, device), images, out=out, keep=keep, sort_into=sort_into, link=link, overwrite=overwrite
        )
        publish("Groups of unknown images", discovery_report(found), html)
    if sort_into and found.groups:
        say(f"In {sort_into}, give the real classes their names and delete the other folders.")
        hint("add", model, sort_into, "--out", f"{model}-2")
    finish(found.unreadable)
