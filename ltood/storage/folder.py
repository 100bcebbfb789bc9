"""A model's folder: a manifest, and files named after their content.

Files are never changed in place, and the manifest is replaced last. So at every moment the folder holds either the
old model or the new one, and files that ltood did not write are never touched.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ltood.errors import LtoodError
from ltood.storage.atomic import HIDDEN, temporary_beside, write_file, writing

MANIFEST = "model.json"
FORMAT_KEY = "ltood_format"
FORMAT = 3
ROLES = r"calibration|\d+-(trunk|head|features|images|index-[a-z]+)"
OWN_FILE = re.compile(rf"({ROLES})\.[0-9a-f]{{16}}\.(safetensors|faiss|json)")


def is_model(folder: Path) -> bool:
    """True also for a model that is damaged."""
    manifest = folder / MANIFEST
    with _reading(manifest):
        marked = manifest.is_file() and FORMAT_KEY.encode() in manifest.read_bytes()
    return marked or any(OWN_FILE.fullmatch(file.name) for file in folder.glob("*.safetensors"))


def belongs_to_a_model(file: Path) -> bool:
    places = (file, file.resolve())
    return any((one.name == MANIFEST or OWN_FILE.fullmatch(one.name)) and is_model(one.parent) for one in places)


def unfinished_folder(folder: Path) -> Path:
    """Where a run keeps its checkpoints: beside its model, or inside where only that can be written."""
    folder = folder.resolve()
    inside = folder / f"{HIDDEN}partial"
    if inside.exists() or (folder.is_dir() and not os.access(folder.parent, os.W_OK)):
        return inside
    return folder.with_name(f"{folder.name}.partial")


def check_destination(folder: Path, overwrite: bool) -> None:
    if is_model(folder):
        if not overwrite:
            raise LtoodError(f"{folder} already holds a model; add --overwrite to replace it, or choose another --out")
    elif folder.is_file() or (folder.is_dir() and not all(map(_is_litter, folder.iterdir()))):
        raise LtoodError(f"{folder} exists and is not an ltood model, so it is never replaced; choose another --out")


def _is_litter(file: Path) -> bool:
    return file.name.startswith(HIDDEN) or file.name == "lost+found"


def check_separate(folder: Path, sources: Iterable[str | os.PathLike[str]], overwrite: bool) -> None:
    """For a model made from others, which must stay as they are."""
    if any(folder.resolve() == Path(source).resolve() for source in sources):
        raise LtoodError(f"{folder} is a model that this command reads; choose another --out")
    check_destination(folder, overwrite)


def write_folder(folder: Path, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> None:
    """`files` are keyed by role, such as 0-head.safetensors."""
    folder = folder.resolve()
    in_place = folder.is_dir()  # also when it is empty: it may be a mount point, which cannot be replaced
    target = folder if in_place else temporary_beside(folder)
    names = {role: _name(role, content) for role, content in files.items()}
    before = set(os.listdir(folder)) if in_place else set()
    try:
        for role, content in files.items():
            _write(target / names[role], content, folder)
        entries = {FORMAT_KEY: FORMAT, **manifest, "files": names}
        _write(target / MANIFEST, json.dumps(entries | {"checksum": _checksum(entries)}, indent=1), folder)
    except (LtoodError, OSError):
        for name in set(names.values()) - before:
            (target / name).unlink(missing_ok=True)
        raise
    else:
        if not in_place:
            with writing(folder):
                target.replace(folder)
    finally:
        if not in_place:
            shutil.rmtree(target, ignore_errors=True)
    for name in before - set(names.values()):
        if OWN_FILE.fullmatch(name):
            (folder / name).unlink()


def _write(file: Path, content: bytes | str, model: Path) -> None:
    """An error names the model, not the temporary folder."""
    try:
        write_file(file, content)
    except LtoodError as error:
        raise LtoodError(str(error).replace(str(file.parent), str(model))) from error


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    """A file that may not be read is not damaged."""
    try:
        yield
    except PermissionError as error:
        raise LtoodError(f"cannot read {file}: {error.strerror}") from error


def read_manifest(folder: Path) -> dict[str, Any]:
    if not is_model(folder):
        raise LtoodError(f"{folder} is not an ltood model; give the folder that ltood train --out wrote")
    manifest = json.loads((folder / MANIFEST).read_bytes())
    if manifest[FORMAT_KEY] > FORMAT:
        raise LtoodError(
            f"{folder} has model format {manifest[FORMAT_KEY]}, newer than this ltood's {FORMAT}; upgrade ltood"
        )
    if manifest.pop("checksum") != _checksum(manifest):
        raise ValueError(f"{MANIFEST} does not match its checksum")
    return manifest


def read_file(folder: Path, manifest: Mapping[str, Any], role: str) -> bytes:
    name = manifest["files"][role]
    if not OWN_FILE.fullmatch(name):
        raise ValueError(f"{name} is not a file of the model")
    with _reading(folder / name):
        content = (folder / name).read_bytes()
    if _name(role, content) != name:
        raise ValueError(f"{name} does not match its checksum")
    return content


def _name(role: str, content: bytes) -> str:
    return role.replace(".", f".{hashlib.sha256(content).hexdigest()[:16]}.")


def _checksum(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()[:16]
