"""What an output may replace: an empty file or an earlier output of its kind, and never an input."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ltood import events
from ltood.data.files import ImageFiles, StrPath, has_image_extension
from ltood.errors import LtoodError
from ltood.storage.folder import belongs_to_a_model
from ltood.storage.locks import locked

SAMPLED_BYTES = 2**16


class Kind(NamedTuple):
    name: str
    sign: bytes  # a pattern for how such a file starts, in every release so far
    at_end: bool = False

    def describes(self, file: Path) -> bool:
        with suppress(OSError), open(file, "rb") as content:
            if self.at_end:
                content.seek(max(0, file.stat().st_size - SAMPLED_BYTES))
            return bool(re.match(self.sign, content.read(SAMPLED_BYTES), re.DOTALL))
        return False


SCORES = Kind(
    "a table of scores",
    rb'path,status,label,confidence,ood_score,p_value,|\{"path": [^\n]+, "status": "\w+", "label": [^\n]+"ood_score": ',
)
UNFINISHED_SCORES = Kind("an unfinished table of scores", rb'\{"model": "[0-9a-f]{64}"')
GROUPS = Kind("a table of groups", rb"path,group\r\n([^\r]*,(group-\d+)?\r\n|\Z)")
INSPECTION = Kind("an inspection", rb'\{\s*"class_sizes": \{')
EVALUATION = Kind("an evaluation", rb'\{\s*"kind": "ltood-evaluation"')
COMPARISON = Kind("a comparison", rb'\{\s*"kind": "ltood-comparison"')
FIGURES = Kind("a report", rb'\{\s*("kind": "ltood-(evaluation|comparison)"|"statuses": \{[^}]*\},\s*"labels")')
PAGE = Kind("a report", rb"\s*<!doctype html>.{,200}\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\"")
MARKDOWN = Kind(
    "a report",
    rb"# [^\n]*\n\n(<!-- ltood report -->|[\d,]+ (known images: accuracy |classes of [\d,]+ to |images: [\d,]+ known, )"
    rb"|## [^\n]*\n\n\|.*\nTrain the best with: ltood )",
)
ONNX = Kind("an exported model", rb".*\n\x0bresize_rule\x12", at_end=True)


@contextmanager
def claimed(outputs: Mapping[Kind, StrPath | None], inputs: Iterable[object], overwrite: bool) -> Iterator[None]:
    """Check and lock a command's output files before it starts work. Of `inputs`, only the paths count."""
    files = {kind: Path(file) for kind, file in outputs.items() if file is not None}
    read = [Path(given) for given in inputs if isinstance(given, str | os.PathLike)]
    places = [os.path.realpath(file) for file in files.values()]
    with ExitStack() as stack:
        for (kind, file), place in zip(files.items(), places):
            if places.count(place) > 1:
                raise LtoodError(f"{file} is given for two outputs; give each its own name")
            check_replaceable(file, kind, read, overwrite)
            stack.enter_context(locked(file))
        yield


def check_replaceable(file: Path, kind: Kind, inputs: Iterable[Path], overwrite: bool) -> None:
    if not os.path.exists(file):
        return
    if not file.is_file():
        raise LtoodError(f"{file} is {'a folder' if file.is_dir() else 'not a regular file'}; give a file's name")
    if belongs_to_a_model(file):
        raise LtoodError(f"{file} is part of a model, so it is never replaced; choose another name")
    if any(_is_read_from(given, file) for given in inputs):
        raise LtoodError(f"{file} is an input of this command, so it is never replaced; choose another name")
    if not (overwrite or file.stat().st_size == 0 or kind.describes(file)):
        raise LtoodError(
            f"{file} exists and is not {kind.name} that ltood wrote; choose another name, or add --overwrite"
        )


def _is_read_from(given: Path, file: Path) -> bool:
    """Whether `file` is `given`, or an image in that folder or table."""
    from ltood.data.labelled import listed_examples

    if _same(given, file):
        return True
    with suppress(LtoodError), events.listening(lambda event: None):
        if has_image_extension(file):
            paths = ImageFiles([given]) if given.is_dir() else (example.path for example in listed_examples(given))
            return any(_same(path, file) for path in paths)
    return False


def _same(one: StrPath, other: StrPath) -> bool:
    return os.path.exists(one) and os.path.samefile(one, other)
