"""One writer at a time for a file or folder. The system drops a lock when its process ends, however that happens."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ltood.data.files import StrPath
from ltood.errors import LtoodError
from ltood.storage.atomic import HIDDEN, hidden_beside, writing
from ltood.system.launch import speaks


@contextmanager
def locked(target: StrPath) -> Iterator[None]:
    """Refuse if another run is writing `target`, and clear what a killed one left. Under torchrun, the first locks."""
    path = Path(os.path.realpath(target))
    with ExitStack() as stack:
        if speaks():
            with writing(Path(target)):
                for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                    folder.mkdir(exist_ok=True)
                    stack.callback(_remove_if_empty, folder)
                # A folder is locked from inside, as it may be a volume, and from beside, as it may be about to appear.
                if path.is_dir():
                    stack.enter_context(_holding(path / f"{HIDDEN}lock", target))
                    clear_temporaries(path, f"{HIDDEN}*.tmp")
                if not path.is_dir() or (path.name and os.access(path.parent, os.W_OK)):
                    stack.enter_context(_holding(hidden_beside(path, ".lock"), target))
                    clear_temporaries(path.parent, hidden_beside(path, "-*.tmp").name)
        yield


def clear_temporaries(folder: Path, pattern: str) -> None:
    """Only for the holder of the lock: no other run can be writing them."""
    for leftover in folder.glob(pattern):
        with suppress(OSError):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()


@contextmanager
def _holding(file: Path, target: StrPath) -> Iterator[None]:
    lock = FileLock(file, timeout=0, mode=0o666)  # another user's killed run must not block this one either
    try:
        lock.acquire()
    except Timeout:
        raise LtoodError(f"another ltood run is writing {target}; wait for it to end, or write elsewhere") from None
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()  # while it is held: filelock does not count a lock on a file that is gone
        lock.release()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
