"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import ltood
from ltood.data.selection import selecting
from ltood.gate.rates import DEFAULT_KEEP

# Options by task, as --help shows them.
_verdict = partial(typer.Option, rich_help_panel="Decide which images to trust")
_label = partial(typer.Option, rich_help_panel="Shape the labels")
_output = partial(typer.Option, rich_help_panel="Save more")
_input = partial(typer.Option, rich_help_panel="Choose what is read")

Data = Annotated[Path, typer.Argument(help="A folder of class folders, or a CSV or .xlsx table of files and labels.")]
ModelFolder = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder written by ltood train.")]
Images = Annotated[list[str], typer.Argument(help="Image files, or folders to search.")]
NewModel = Annotated[Path, typer.Option(help="The folder for the new model.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a model that is already there.")]
OverwriteFile = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that is not an earlier output of this kind.")
]
Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. By default, a GPU if there is one.")]
Recipe = Annotated[
    str | None,
    typer.Option(help="auto, fast, partial, finetune, scratch, pascl, or a YAML file. By default auto."),
]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
Outliers = Annotated[Path | None, typer.Option(help="A folder of images from none of the classes, if you have one.")]
Keep = Annotated[
    float, _verdict(min=0, max=1, help="The share of known images to accept. Lower catches more unknowns.")
]
Prior = Annotated[str, _label(help="The class mix: uniform, train, estimate, online, or a CSV of label,weight.")]
Top = Annotated[int, _label(min=1, max=1000, help="How many labels to give for each image.")]
Coverage = Annotated[float | None, _label(min=0, max=1, help="Add a set of labels that holds the true one this often.")]
Views = Annotated[int, _label(metavar="1|2|14", help="Label from the image alone, with its mirror, or 14 crops.")]
MaxError = Annotated[
    float | None,
    _verdict(metavar="RATE", help="Mark images for review, so that the other labels are wrong at most this often."),
]
Pass = Annotated[
    str | None,
    _verdict("--pass", metavar="CLASS", help="With --max-error, limit how many other images pass unmarked as this."),
]
Taxonomy = Annotated[
    Path | None, _label(help="A table of label and coarser ranks. Adds the finest name that is sure enough.")
]
Only = Annotated[
    str | None, _verdict(metavar="A,B,...|FILE", help="The classes that can occur. The others become unknown.")
]
Specimens = Annotated[
    str | None,
    _verdict(
        metavar="folder|REGEX",
        help="One verdict for the images in one subfolder, or whose names give the same match. "
        "For eval, 'column' takes a table's groups.",
    ),
]
RefusedSpecimens = Annotated[str | None, typer.Option(hidden=True)]  # so that the refusal can say why
Json = Annotated[Path | None, _output("--json", help="Also write the figures to this JSON file.")]
Markdown = Annotated[Path | None, _output(help="Also write the report to this Markdown file.")]
Html = Annotated[Path | None, _output(help="Also write the report, with pictures, to this HTML file.")]
SortInto = Annotated[Path | None, _output(help="Copy the images into subfolders of this folder.")]
Link = Annotated[bool, _output("--link", help="With --sort-into, make links instead of copies.")]
Exclude = Annotated[
    list[str] | None, _input(metavar="GLOB", help="Leave out matching files and folders. Repeat it for several.")
]
Columns = Annotated[
    str | None, _input(metavar="PATH,LABEL[,GROUP]", help="A label table's headings, where they leave doubt.")
]
Command = Callable[..., None]


def reads_folders(command: Command) -> Command:
    """Give a command --exclude."""
    return _selecting(command, exclude=Exclude)


def reads_labels(command: Command) -> Command:
    """Give a command --exclude and --columns."""
    return _selecting(command, exclude=Exclude, columns=Columns)


def scores(groups: bool = True, top: int = 1) -> Callable[[Command], Command]:
    """Give a command the scoring options, in place of its parameter `options`, which receives them as one."""
    added: dict[str, tuple[Any, Any]] = {
        "keep": (Keep, DEFAULT_KEEP),
        "max_error": (MaxError, None),
        "pass_class": (Pass, None),
        "taxonomy": (Taxonomy, None),
        "only": (Only, None),
        "group_by": (Specimens if groups else RefusedSpecimens, None),
        "prior": (Prior, "uniform"),
        "top": (Top, top),
        "coverage": (Coverage, None),
        "views": (Views, 1),
    }

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**given: Any) -> None:
            require(given["pass_class"] is not None, "--pass", given["max_error"] is not None, "--max-error")
            options = ltood.Options(**{name: given.pop(name) for name in added})
            command(options=options, **given)

        return _with_options(run, added, "options")

    return decorate


def _selecting(command: Command, **options: Any) -> Command:
    @wraps(command)
    def run(**given: Any) -> None:
        with selecting(**{name: given.pop(name) or () for name in options}):
            command(**given)

    return _with_options(run, {name: (annotation, None) for name, annotation in options.items()})


def _with_options(command: Command, added: dict[str, tuple[Any, Any]], replaced: str | None = None) -> Command:
    """Show Typer more parameters, each with its annotation and default: in place of `replaced`, or at the end."""
    own, kind = inspect.signature(command), inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter.replace(kind=kind) for parameter in own.parameters.values()]
    place = list(own.parameters).index(replaced) if replaced else len(parameters)
    parameters[place : place + 1] = [
        inspect.Parameter(name, kind, default=default, annotation=annotation)
        for name, (annotation, default) in added.items()
    ]
    command.__signature__ = own.replace(parameters=parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def pairs(given: list[str] | None, option: str = "--set") -> dict[str, str]:
    parts = [text.partition("=") for text in given or []]
    if not all(key and separator for key, separator, _ in parts):
        raise typer.BadParameter("write it as KEY=VALUE", param_hint=option)
    return {key.strip(): value for key, _, value in parts}


def require(dependent: bool, option: str, present: object, needed: str) -> None:
    if dependent and not present:
        raise typer.BadParameter(f"it needs {needed}", param_hint=option)
