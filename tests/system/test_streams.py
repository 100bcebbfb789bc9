import queue
import threading
from itertools import chain, count

import pytest

from ltood.system.streams import bursts


def test_bursts_keep_every_item_in_order_and_pass_the_source_s_error_on():
    def failing():
        yield from range(300)
        raise KeyError("the camera is gone")

    seen = []
    with pytest.raises(KeyError, match="camera"):
        for item in chain.from_iterable(bursts(failing())):
            seen.append(item)
    assert seen == list(range(300))
    assert list(bursts([])) == []


def test_a_burst_ends_where_the_source_waits():
    source = queue.Queue()
    stretches = bursts(iter(lambda: source.get(timeout=60), None))
    for item in range(5):
        source.put(item)
        assert list(next(stretches)) == [item]
    source.put(None)
    assert list(stretches) == []


def test_an_endless_source_is_let_go():
    released = threading.Event()

    def endless():
        try:
            yield from count()
        finally:
            released.set()

    stretches = bursts(endless())
    assert list(next(stretches)) == [0]
    stretches.close()
    assert released.wait(60)
