"""Whether torchrun started this process. It needs no torch, so the command line can ask before it imports that."""

import os


def one_of_several() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


def speaks() -> bool:
    """Of several processes, only the first prints and writes reports."""
    return not one_of_several() or os.environ["RANK"] == "0"
