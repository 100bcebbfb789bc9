"""The folder beside a model where its unfinished run keeps checkpoints."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ltood import events
from ltood.errors import LtoodError
from ltood.storage.folder import unfinished_folder
from ltood.storage.journal import Journal
from ltood.system import distributed


@contextmanager
def workspace(out: Path, identity: Mapping[str, Any], resume: bool, overwrite: bool) -> Iterator[Path]:
    """A folder for the run that `identity` describes. It goes when the run ends well, or fails with nothing saved."""
    folder = unfinished_folder(out)
    journal = Journal(folder / "ltood-run.json", identity)
    if journal.exists():
        changed = journal.changes()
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
        journal.start()
    distributed.gather(None)
    try:
        yield folder
    except Exception:
        if not _has_checkpoint(folder):
            _remove(folder)
        raise
    _remove(folder)


def _has_checkpoint(folder: Path) -> bool:
    return any(folder.glob("*.safetensors"))


def _remove(folder: Path) -> None:
    """Checkpoints first: a folder that a kill leaves half removed must not pair them with another run's record."""
    if distributed.is_writer():
        for checkpoint in folder.glob("*.safetensors"):
            checkpoint.unlink()
        shutil.rmtree(folder, ignore_errors=True)
