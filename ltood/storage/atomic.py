"""Writing a file so that it is whole or absent."""

import errno
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ltood.errors import LtoodError, first_line

HIDDEN = ".ltood-"  # starts the name of every temporary file and lock
ADVICE = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "free some space or choose another place"),
    **dict.fromkeys((errno.EACCES, errno.EPERM), "change its folder's permissions or choose another place"),
    errno.ENAMETOOLONG: "choose a shorter name",
}


def hidden_beside(path: Path, ending: str) -> Path:
    """A name that belongs to `path`, and is short however long its own is."""
    return path.with_name(f"{HIDDEN}{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}{ending}")


def temporary_beside(path: Path) -> Path:
    return hidden_beside(path, f"-{secrets.token_hex(6)}.tmp")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's error into a refusal that names `path` and the cause."""
    try:
        yield
    except OSError as error:
        files = [folder for folder in path.parents if os.path.isfile(folder)]
        cause = f"{files[0]} is a file, not a folder" if files else error.strerror or first_line(error)
        advice = ADVICE.get(error.errno or 0, "choose another place")
        raise LtoodError(f"cannot write {path}: {cause}; {advice}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file to write. It takes the place of `path` only if the block ends well."""
    temporary = temporary_beside(path)
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            with open(temporary, "r+b") as file:
                os.fsync(file.fileno())
            os.replace(temporary, path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_file(path: Path, content: bytes | str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
