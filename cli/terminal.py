"""Drawing on the terminal. Results go to stdout, the rest to stderr, and no name is ever read as markup."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ltood import events
from ltood.reports import blocks
from ltood.reports.blocks import printable
from ltood.storage.atomic import write_file
from ltood.system.launch import speaks

STATUS_STYLES = {"known": "green", "unknown": "yellow", "error": "red"}
SECONDS_BETWEEN_LOG_LINES = 30
ROOMY_COLUMNS = 9  # a table with more has no space to spare


class _Console(Console):
    def on_broken_pipe(self) -> None:
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())
        if not self.stderr:  # the reader has all that it wants
            raise typer.Exit


def _console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 160
    return console


def say(text: str, style: str = "", stderr: bool = True) -> None:
    if speaks():
        _console(stderr).print(Text(printable(text), style), soft_wrap=True)


def complain(text: str) -> None:
    _console(stderr=True).print(Text(printable(text), "red"), soft_wrap=True)


def hint(*words: object) -> None:
    say(f"Next: ltood {shlex.join(map(str, words))}", "cyan")


@contextmanager
def showing_progress(bars: bool = True) -> Iterator[None]:
    """Bars with rate and time left on a terminal; a line now and then in a log."""
    console = _console(stderr=True)
    console.quiet = not speaks()
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
    )
    display = progress.Progress(
        *columns,
        _RateColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        disable=not (bars and console.is_terminal),
    )
    tasks: dict[str, progress.TaskID] = {}
    logged = time.monotonic()

    def listen(event: events.Progress | events.Note) -> None:
        nonlocal logged
        if isinstance(event, events.Note):
            text = f"Warning: {event.text}" if event.warning else event.text
            console.print(Text(printable(text), "yellow" if event.warning else "dim"), soft_wrap=True)
            return
        if event.task not in tasks:
            if not display.disable:
                display.start()
            tasks[event.task] = display.add_task(printable(event.task), total=event.total, completed=event.done)
        display.update(tasks[event.task], completed=event.done)
        if event.finished:
            display.remove_task(tasks.pop(event.task))
            if not tasks and not display.disable:  # results may follow
                display.stop()
        elif not console.is_terminal and time.monotonic() - logged > SECONDS_BETWEEN_LOG_LINES:
            task, logged = next(task for task in display.tasks if task.id == tasks[event.task]), time.monotonic()
            pace = f"{task.speed or 0:.1f}/s, {task.time_remaining or 0:.0f} s left"
            console.print(f"{task.description}: {event.done}/{event.total}, {pace}")

    try:
        with events.listening(listen):
            yield
    finally:
        if not display.disable:
            display.stop()


class _RateColumn(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed:,.1f}/s" if task.speed else "")


@contextmanager
def resumable(flag: str | None = "--resume") -> Iterator[None]:
    """On Ctrl-C, print the command that continues."""
    try:
        yield
    except KeyboardInterrupt:
        words = sys.argv[1:] + [flag] * bool(flag and flag not in sys.argv)
        say(f"Interrupted. Continue with: ltood {shlex.join(map(str, words))}", "yellow")
        raise typer.Exit(130) from None


def publish(
    title: str,
    report: Sequence[blocks.Block],
    html: Path | None = None,
    markdown: Path | None = None,
    json_file: Path | None = None,
    figures: Mapping[str, Any] | None = None,
) -> None:
    """Write the files asked for, then draw the report."""
    if not speaks():
        return
    if json_file:
        write_file(json_file, json.dumps(figures, indent=1))
    if markdown:
        from ltood.reports.markdown import to_markdown

        write_file(markdown, to_markdown(title, report))
    if html:
        from ltood.reports.html import to_html

        write_file(html, to_html(title, report))
    draw(report)


def draw(report: Sequence[blocks.Block], stderr: bool = False) -> None:
    console = _console(stderr)
    for block in report:
        block = block.table() if isinstance(block, blocks.Matrix) else block
        if isinstance(block, blocks.Text):
            console.print(Text(printable(block.text)), soft_wrap=True)
        elif isinstance(block, blocks.Table | blocks.Bars):
            title, body = (
                (block.title, _table(block)) if isinstance(block, blocks.Table) else (block.heading, _bars(block))
            )
            console.print(Text(f"\n{printable(title)}", "bold"), soft_wrap=True)
            console.print(body)


def _table(block: blocks.Table) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="dim")
    table.padding = (0, 1) if len(block.columns) <= ROOMY_COLUMNS else 0
    for number, name in enumerate(block.columns):
        table.add_column(
            Text(printable(name)), justify="left" if number < block.text_columns else "right", overflow="fold"
        )
    for row in block.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _bars(block: blocks.Bars) -> Table:
    grid = Table.grid(padding=(0, 1))
    for name, line in block.lines():
        grid.add_row(Text(printable(name)), Text(line, "cyan", no_wrap=True))
    return grid


class RowPrinter:
    """The table of scores, a line at a time, so that a folder of any size streams."""

    def __init__(self, classes: Sequence[str]) -> None:
        self.console, self.started = _console(), False
        self.width = min(40, max(len(name) for name in ("label", *classes)))

    def __call__(self, row: Mapping[str, Any]) -> None:
        if not self.started:
            self.started = True
            self._line("status", "label", "confidence", "ood_score", "p_value", "path", style="dim")
        figures = ("" if row[name] is None else f"{row[name]:.3f}" for name in ("confidence", "ood_score", "p_value"))
        others = [
            f"{row[key]} {row[key.replace('label', 'confidence')]:.3f}"
            for key in row
            if key.startswith("label_") and row[key]
        ]
        remarks = [row["error"], row["note"], others and f"else {', '.join(others)}"]
        remarks.append(row.get("candidates") and f"candidates {'|'.join(row['candidates'])}")
        remarks += [row.get("name") and f"{row['rank']} {row['name']}", row.get("group") and f"group {row['group']}"]
        remarks.append(row.get("review") and "review")
        path = row["path"] + "".join(f"  ({remark})" for remark in remarks if remark)
        self._line(row["status"], row["label"] or "", *figures, path)

    def _line(self, *cells: str, style: str = "") -> None:
        status, label, confidence, score, p_value, path = map(printable, cells)
        rest = f"  {label:{self.width}}  {confidence:>10}  {score:>9}  {p_value:>7}  {path}"
        self.console.print(
            Text.assemble((f"{status:7}", STATUS_STYLES.get(status, "")), rest, style=style), soft_wrap=True
        )


def print_json_line(row: Mapping[str, Any]) -> None:
    """At once, since another program may be waiting for it."""
    try:
        print(json.dumps(row), flush=True)
    except BrokenPipeError:
        _console().on_broken_pipe()


def finish(unreadable: object) -> None:
    """Exit status 3 says: done, but some files could not be read."""
    if unreadable:
        raise typer.Exit(3)
