"""Writing a file so that it is whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ltood.errors import LtoodError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file to write. It takes the place of `path` only if the block ends well."""
    temporary = path.with_name(f".ltood-{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with open(temporary, "r+b") as file:
            os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError as error:
        raise LtoodError(f"cannot write {path}: {error.strerror}; free some space or choose another place") from error
    finally:
        if temporary.is_file():
            temporary.unlink()


def write_file(path: Path, content: bytes | str) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
