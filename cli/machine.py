"""The command that checks this machine."""

import typer

from ltood.reports.blocks import Table

from . import options as o
from .terminal import draw, say


def doctor(device: o.Device = None) -> None:
    """Show what ltood will use on this machine, and try it on a tiny data set."""
    from ltood.workflows.doctor import diagnose

    say("Training a tiny model, which takes under a minute.")
    found = diagnose(device)
    trials = [(check.name, check.found, "ok" if check.passed else "FAILED") for check in found.checks]
    draw(
        [Table("This machine", ["", "ltood uses", "why"], found.facts, 3), Table("Trial", ["", "found", ""], trials, 3)]
    )
    if not all(check.passed for check in found.checks):
        raise typer.Exit(1)
