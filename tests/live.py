"""A server of the test's own, on a thread and a free port."""

import threading
import time
from contextlib import contextmanager

from ltood.web import server


@contextmanager
def serving(app, port=0):
    with server.listen("127.0.0.1", port) as listener:
        running = server.server_for(app)
        thread = threading.Thread(target=running.run, args=([listener],))
        thread.start()
        try:
            yield server.address_of(listener)
        finally:
            running.should_exit = True
            thread.join()


def eventually(condition):
    """The deadline only keeps a failure from hanging."""
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
