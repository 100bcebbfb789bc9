"""The `ltood` command."""

import io
import logging
import os
import sys
import warnings
from typing import Annotated

import typer

import ltood
from ltood.errors import LtoodError
from ltood.system.cores import size_thread_pools
from ltood.system.launch import speaks

from . import exploring, machine, scoring, serving, training
from .terminal import complain, showing_progress

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
PANELS = {
    "Start here": (training.demo, exploring.inspect, training.train, scoring.score, machine.doctor),
    "Put a model to work": (serving.review, serving.serve, serving.watch, scoring.export),
    "Measure and understand a model": (
        scoring.report,
        scoring.evaluate,
        exploring.explain,
        exploring.discover,
        training.compare,
    ),
    "Change a model": (
        training.add,
        training.edit,
        training.calibrate,
        training.stage2,
        training.index,
        training.ensemble,
    ),
}
for panel, commands in PANELS.items():
    for command in commands:
        app.command(command.__name__.replace("evaluate", "eval"), rich_help_panel=panel)(showing_progress()(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"ltood {ltood.__version__}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Name images, rare classes as fairly as common ones, or mark them unknown."""


def main() -> None:
    size_thread_pools()
    logging.disable(logging.ERROR)  # other libraries' chatter; what fails reaches the user as one line
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot spell must not end the run
        sys.stdout.reconfigure(errors="backslashreplace")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    if not speaks():
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        app(prog_name="ltood")
    except (LtoodError, OSError) as error:
        complain(f"Error: {error}")
        sys.exit(1)
