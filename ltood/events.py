"""Progress and notes. The library never prints: it hands these to the caller's callback."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

SECONDS_TO_ESTIMATE = 8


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


def track[T](items: Iterable[T], task: str, total: int | None, done: int = 0) -> Iterator[T]:
    """Yield `items`, reporting each one as progress on `task`."""
    listener = _listener.get()
    listener(Progress(task, done, total))
    for item in items:
        yield item
        done += 1
        listener(Progress(task, done, total))
    listener(Progress(task, done, total, finished=True))


@contextmanager
def as_one_task(name: str, costs: Mapping[str, float], on_estimate: Callable[[float], None]) -> Iterator[None]:
    """Also report the tasks in `costs`, which the caller may revise, as one.

    `on_estimate` is called once with the seconds left, as soon as a task has run long enough to tell.
    """
    outer, shares, estimated = _listener.get(), dict[str, float](), False
    began: dict[str, tuple[float, float]] = {}

    def listen(event: Progress | Note) -> None:
        nonlocal estimated
        outer(event)
        if isinstance(event, Progress) and event.total and event.task in costs:
            shares[event.task] = event.done / event.total
            done, total = sum(costs.get(task, 0) * share for task, share in shares.items()), sum(costs.values())
            outer(Progress(name, int(done), int(total)))
            then, done_then = began.setdefault(event.task, (time.monotonic(), done))
            if not estimated and done > done_then and (taken := time.monotonic() - then) > SECONDS_TO_ESTIMATE:
                estimated = True
                on_estimate(taken * (total - done) / (done - done_then))

    with listening(listen):
        yield
    outer(Progress(name, 1, 1, finished=True))
