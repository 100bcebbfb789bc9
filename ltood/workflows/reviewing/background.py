"""Long work that goes on while a page asks how far it is."""

import threading
from collections.abc import Callable
from contextvars import copy_context

from ltood import events
from ltood.errors import cause_of
from ltood.system.streams import start_thread


class _Stopped(BaseException):
    pass


class Background:
    """One job at a time. Its warnings and its failure also go to the listener of whoever made this."""

    def __init__(self) -> None:
        self.progress: events.Progress | None = None
        self.failure: str | None = None
        self._caller, self._stopping = copy_context(), False
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return self._thread is not None and self._thread.is_alive()

    def start(self, job: Callable[[], None]) -> None:
        self.progress = self.failure = None
        self._thread = self._caller.copy().run(start_thread, lambda: self._run(job))

    def wait(self) -> None:
        if self._thread:
            self._thread.join()

    def stop(self) -> None:
        """End the job at its next report of progress."""
        self._stopping = True
        self.wait()

    def _run(self, job: Callable[[], None]) -> None:
        try:
            with events.listening(self._hear):
                job()
        except _Stopped:
            pass
        except Exception as error:
            self.failure = cause_of(error)
            self._caller.copy().run(events.warn, self.failure)

    def _hear(self, event: events.Progress | events.Note) -> None:
        if self._stopping:
            raise _Stopped
        if isinstance(event, events.Progress):
            self.progress = None if event.finished else event
        elif event.warning:
            self._caller.copy().run(events.warn, event.text)
