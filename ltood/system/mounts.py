"""Whether other machines may use a folder too."""

import os
import re
from pathlib import Path

MOUNTS = Path("/proc/self/mounts")
SHARED = re.compile(r"nfs.*|cifs|smb.*|afs|ceph|lustre|gpfs|beegfs|panfs|wekafs|gfs2|ocfs2|9p|virtiofs|fuse(\..*)?")


def is_shared(folder: Path) -> bool:
    """By its file system's type. Only Linux tells; elsewhere, a user's cache folder is on the machine's own disk."""
    try:
        mounts = [line.split(" ")[1:3] for line in os.fsdecode(MOUNTS.read_bytes()).splitlines()]
    except OSError:
        return False
    kinds = {re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), place): kind for place, kind in mounts}
    real = Path(os.path.realpath(folder))
    kind = next((kinds[place] for place in map(str, (real, *real.parents)) if place in kinds), "")
    return bool(SHARED.fullmatch(kind))
