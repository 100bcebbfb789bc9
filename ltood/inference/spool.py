"""Going over a stream twice in flat memory."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


@contextmanager
def spooled[T](items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Take all of `items` on entry, and give them back from a temporary file that has no name."""
    with tempfile.TemporaryFile() as file:
        count = 0
        for item in items:
            pickle.dump(item, file)
            count += 1
        file.seek(0)
        yield (pickle.load(file) for _ in range(count))
