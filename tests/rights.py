"""Tests of permissions must not run as root."""

import os
from contextlib import contextmanager

NOBODY = 65534


@contextmanager
def unprivileged():
    if os.getuid():
        yield
        return
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
