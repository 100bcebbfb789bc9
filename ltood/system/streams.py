"""Lazy, ordered streams, so that memory stays flat however many images pass."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    source = iter(items)
    while batch := list(islice(source, size)):
        yield batch


def threaded_map(
    work: Callable[[T], R], items: Iterable[T], workers: int, initializer: Callable[[], None] | None = None
) -> Generator[R, None, None]:
    """`map` on threads, a few items ahead of the reader. Threads need no shared memory, unlike processes."""
    pool = ThreadPoolExecutor(workers, initializer=initializer)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
