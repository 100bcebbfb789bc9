"""The exceptions that ltood raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class LtoodError(Exception):
    """A refusal. Its message is one line with the cause and what to do."""


class UnreadableImage(LtoodError):
    """One input is not a usable image. Runs over many images record this and go on."""


def first_line(error: BaseException) -> str:
    """Another library's error, cut to fit in a one-line refusal."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300]


def cause_of(error: Exception) -> str:
    """For a failure on a thread, which has no caller to raise it to."""
    return str(error) if isinstance(error, LtoodError) else first_line(error)


def nearest(word: object, choices: Iterable[str]) -> str:
    """The choice that the user most likely meant."""
    return get_close_matches(str(word), list(choices), n=1, cutoff=0)[0]


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else "")
