"""`--group-by`: which images show one specimen, from their folders or names."""

import os
import re
from collections.abc import Callable, Sequence

from ltood.data.labelled import Example
from ltood.data.tables import clean_name
from ltood.errors import LtoodError


def group_namer(rule: str) -> Callable[[str], str]:
    """A function from a path to its group, which is empty for a name that the rule does not match."""
    try:
        pattern = None if rule == "folder" else re.compile(rule)
    except re.error as error:
        raise LtoodError(f"--group-by takes 'folder' or a regular expression, and '{rule}' has {error}") from error

    def group(path: str) -> str:
        folder, name = os.path.split(os.path.abspath(path))
        if pattern is None:
            return folder
        match = pattern.search(name)
        return os.path.join(folder, "|".join(match.groups("")) or match[0]) if match else ""

    return group


def grouped_by(examples: Sequence[Example], rule: str | None) -> list[Example]:
    """A group that is given already stays. A class's own folder is no group."""
    if rule is None:
        return list(examples)
    namer = group_namer(rule)

    def group(example: Example) -> str:
        name = namer(example.path)
        return "" if rule == "folder" and clean_name(os.path.basename(name)) == example.label else name

    grouped = [example._replace(group=example.group or group(example)) for example in examples]
    if not any(example.group for example in grouped):
        fault = "no class has subfolders" if rule == "folder" else f"no file name matches '{rule}'"
        raise LtoodError(f"--group-by found no groups: {fault}")
    return grouped
