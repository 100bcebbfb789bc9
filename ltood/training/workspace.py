"""The folder beside a model where its unfinished run keeps checkpoints."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ltood import distributed, events
from ltood.errors import LtoodError
from ltood.saving.atomic import write_file

RECORD = "ltood-run.json"


@contextmanager
def workspace(out: Path, identity: Mapping[str, Any], resume: bool, overwrite: bool) -> Iterator[Path]:
    """A folder for the run that `identity` describes. It goes when the run ends well, or fails with nothing saved."""
    folder = out.resolve().with_name(f"{out.resolve().name}.partial")
    record = folder / RECORD
    if record.is_file():
        changed = _changes(record, identity)
        if changed and resume:
            raise LtoodError(
                f"cannot resume {folder}: changed since then: {changed}; undo that, or use --overwrite alone"
            )
        if changed and not overwrite and _has_checkpoint(folder):
            raise LtoodError(f"{folder} holds an unfinished run with other {changed}; add --overwrite to discard it")
        continuing = not changed
    elif folder.exists() and (folder.is_file() or any(not file.name.startswith(".") for file in folder.iterdir())):
        raise LtoodError(f"{folder} is in the way of this run's checkpoints; move it, or choose another --out")
    else:
        continuing = False
    if continuing or resume:
        events.note("Continuing the unfinished run." if continuing else "Nothing was saved, so this run starts afresh.")
    distributed.gather(None)  # all have looked before one writes
    if distributed.is_writer() and not continuing:
        _remove(folder)
        write_file(record, json.dumps(identity))
    distributed.gather(None)
    try:
        yield folder
    except Exception:
        if not _has_checkpoint(folder):
            _remove(folder)
        raise
    _remove(folder)


def _changes(record: Path, identity: Mapping[str, Any]) -> str:
    try:
        before = json.loads(record.read_bytes())
    except ValueError:
        return "its damaged record"
    return ", ".join(key for key in identity if before.get(key) != identity[key])


def _has_checkpoint(folder: Path) -> bool:
    return any(folder.glob("*.safetensors"))


def _remove(folder: Path) -> None:
    """Checkpoints first: a folder that a kill leaves half removed must not pair them with another run's record."""
    if distributed.is_writer():
        for checkpoint in folder.glob("*.safetensors"):
            checkpoint.unlink()
        shutil.rmtree(folder, ignore_errors=True)
