"""Progress and notes. The library never prints: it hands these to the caller's callback."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Progress:
    task: str
    done: int
    total: int | None
    finished: bool = False


@dataclass(frozen=True)
class Note:
    text: str
    warning: bool = False


Listener = Callable[[Progress | Note], None]
_listener: ContextVar[Listener] = ContextVar("listener", default=lambda event: None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Send the events of the enclosed calls to `listener`. None keeps the current one."""
    token = _listener.set(listener or _listener.get())
    try:
        yield
    finally:
        _listener.reset(token)


def note(text: str) -> None:
    _listener.get()(Note(text))


def warn(text: str) -> None:
    _listener.get()(Note(text, warning=True))


def track(items: Iterable[T], task: str, total: int | None, done: int = 0) -> Iterator[T]:
    """Yield `items`, reporting each one as progress on `task`."""
    listener = _listener.get()
    listener(Progress(task, done, total))
    for item in items:
        yield item
        done += 1
        listener(Progress(task, done, total))
    listener(Progress(task, done, total, finished=True))
