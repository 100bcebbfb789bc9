"""Lazy, ordered streams, so that memory stays flat however many images pass."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from itertools import chain, islice
from queue import Empty, Queue
from typing import Any

READ_AHEAD = 16
PAUSE_SECONDS = 0.001


def threaded_map[T, R](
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


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """A thread that has the caller's listener, and does not keep the program from ending."""
    thread = threading.Thread(target=copy_context().run, args=(work,), daemon=True)
    thread.start()
    return thread


def bursts[T](items: Iterable[T]) -> Generator[Iterator[T], None, None]:
    """`items` in stretches that end wherever their source pauses, so that no item waits for a later one.

    The source is read on a thread. The first stretches are short, so that the first results come early.
    """
    arrived: Queue[tuple[T] | BaseException | None] = Queue(READ_AHEAD)  # an item, the source's error, or its end
    unwanted = threading.Event()
    last: list[Any] = []

    def read() -> None:
        try:
            for item in items:
                arrived.put((item,))
                if unwanted.is_set():
                    return
            arrived.put(None)
        except BaseException as error:
            arrived.put(error)

    def take(patience: float | None) -> Iterator[T]:
        with suppress(Empty):
            while not last:
                if isinstance(entry := arrived.get(timeout=patience), tuple):
                    yield entry[0]
                else:
                    last.append(entry)

    start_thread(read)
    try:
        for doublings, first in enumerate(take(None)):
            yield islice(chain([first], take(PAUSE_SECONDS)), 2 ** min(doublings, 20))
        if last[0]:
            raise last[0]
    finally:
        unwanted.set()
        while not arrived.empty():  # the thread may be waiting for room
            arrived.get()
