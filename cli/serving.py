"""Commands that run until they are stopped."""

import threading
import webbrowser
from pathlib import Path
from typing import Annotated

import typer

import ltood
from ltood.system.signals import when_told_to_stop

from . import options as o
from .terminal import RowPrinter, say


@o.scores(groups=False)
def serve(
    model: o.ModelFolder,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but this machine's needs LTOOD_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    *,
    options: "ltood.Options",
    device: o.Device = None,
) -> None:
    """Score the images that other programs send over HTTP."""
    from ltood.web import scoring_api

    def ready(address: str) -> None:
        say(f"Serving {model} at {address} (POST images to /score, or try it at /docs). Press Ctrl-C to stop.")

    scoring_api.serve(model, options, host, port, device, ready)


@o.reads_folders
@o.scores(groups=False)
def watch(
    model: o.ModelFolder,
    folder: Annotated[Path, typer.Argument(help="The folder in which images appear. It may be empty.")],
    out: Annotated[Path, typer.Option(help="A .csv or .jsonl file. Rows are added to it, so a restart continues.")],
    *,
    options: "ltood.Options",
    sort_into: o.SortInto = None,
    link: o.Link = False,
    device: o.Device = None,
) -> None:
    """Score each image that appears in a folder."""
    o.require(link, "--link", sort_into, "--sort-into")
    from ltood.workflows.watch import watch as watch_folder

    loaded, stop = ltood.load(model, device), threading.Event()
    with when_told_to_stop(lambda number, frame: stop.set()):
        watch_folder(loaded, folder, out, options, stop, sort_into, link, RowPrinter(loaded.classes))


@o.reads_labels
@o.scores(top=5)
def review(
    model: o.ModelFolder,
    images: o.Images,
    out: Annotated[Path, typer.Option(help="The CSV file for your labels. If it exists, the review continues.")],
    data: Annotated[Path | None, typer.Option(help="Labelled images, to review their suspect labels too.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="By default, the same one for each --out.")] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the page's address.")] = False,
    *,
    options: "ltood.Options",
    device: o.Device = None,
) -> None:
    """Confirm and correct verdicts in a browser, and teach them to the model."""
    from ltood.web.review_api import review_in_browser

    def ready(address: str) -> None:
        say(f"Review at {address} and press Ctrl-C here when you are done.")
        if not no_browser:  # on a thread, since some browsers return only when they close
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()

    loaded = ltood.load(model, device)
    if labels := review_in_browser(loaded, images, out, options, data, port, ready).ledger.decisions.labels:
        say(f"{len(labels):,} labels are in {out}. Run the same command to go on.")
