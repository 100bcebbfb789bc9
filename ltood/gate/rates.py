"""The share of known images that the gate accepts."""

from ltood.errors import LtoodError

DEFAULT_KEEP = 0.95


def check_share(name: str, value: float) -> float:
    if not 0 < value <= 1:
        raise LtoodError(f"{name} is {value}; give a share above 0 and at most 1, such as {DEFAULT_KEEP}")
    return value
