"""Nearest-neighbour search, as a module that can be swapped: FAISS at run time, plain torch for export."""

import math
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltood.system.device import Hardware
from ltood.system.openmp import import_faiss

faiss = import_faiss()

APPROXIMATE_FROM = 50_000  # vectors
GPU_FROM = 4096  # below this, the copy to the GPU costs more than the search
PROBE_SECONDS = 20
SHARE_SEARCHED = 1 / 8  # of an approximate index's lists: a rare class's neighbours are scattered over many


class FaissSearch(nn.Module):
    """Maps queries to the squared distances and the rows of their k nearest vectors, nearest first."""

    def __init__(self, index: Any) -> None:
        super().__init__()
        self.index = index
        self.on_gpu: Any = None

    @classmethod
    def of(cls, vectors: Tensor) -> "FaissSearch":
        points = np.ascontiguousarray(vectors.cpu().numpy())
        count, width = points.shape
        if count < APPROXIMATE_FROM:
            index = faiss.IndexFlatL2(width)
        else:
            # Four-bit codes find candidates quickly, and eight-bit vectors rank the best of them.
            lists = int(math.sqrt(count))
            pieces = next(number for number in range(max(1, width // 4), 0, -1) if width % number == 0)
            index = faiss.index_factory(width, f"IVF{lists},PQ{pieces}x4fs,Refine(SQ8)")
            coarse = faiss.downcast_index(index.base_index)
            coarse.cp.niter, coarse.cp.max_points_per_centroid = 8, 40
            coarse.nprobe, index.k_factor = math.ceil(SHARE_SEARCHED * lists), 8
            index.train(points)
        index.add(points)
        return cls(index)

    @classmethod
    def from_bytes(cls, content: bytes) -> "FaissSearch":
        # Through bytes, because FAISS's own file functions mishandle some paths.
        if content[:4] not in (b"IxF2", b"IxRF"):
            raise ValueError("an index is of a kind that ltood does not write")
        return cls(faiss.deserialize_index(np.frombuffer(content, np.uint8)))

    def to_bytes(self) -> bytes:
        return faiss.serialize_index(self.index).tobytes()

    @property
    def exact(self) -> bool:
        return isinstance(self.index, faiss.IndexFlat)

    def vectors(self) -> Tensor:
        return torch.from_numpy(self.index.reconstruct_n(0, self.index.ntotal))

    def forward(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        movable = self.exact and self.index.ntotal >= GPU_FROM  # FAISS has no GPU form of the approximate index
        if Hardware(queries.device).gpu and self.on_gpu is None and movable and faiss_has_gpu():
            self.on_gpu = faiss.index_cpu_to_gpu(_gpu_resources(), queries.device.index, self.index)
        index = self.index if self.on_gpu is None else self.on_gpu
        wanted = k if self.exact else max(k, 16)  # asking for more also re-ranks more candidates
        distances, rows = (found[:, :k] for found in index.search(queries.cpu().numpy(), min(wanted, index.ntotal)))
        if not self.exact:  # the lists searched may hold fewer than k: repeat the last that was found
            last = np.minimum(np.arange(rows.shape[1]), (rows >= 0).sum(1, keepdims=True).clip(1) - 1)
            distances, rows = np.take_along_axis(distances, last, 1).clip(max=4), np.take_along_axis(rows, last, 1)
        return torch.from_numpy(distances).to(queries.device), torch.from_numpy(rows).to(queries.device)


class TorchSearch(nn.Module):
    """The same search as tensor operations."""

    points: Tensor

    def __init__(self, points: Tensor) -> None:
        super().__init__()
        self.register_buffer("points", points)

    def forward(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        distances = queries.square().sum(1, keepdim=True) - 2 * queries @ self.points.T + self.points.square().sum(1)
        nearest = distances.topk(min(k, len(self.points)), largest=False)
        return nearest.values, nearest.indices


@cache
def faiss_has_gpu() -> bool:
    """Tried in a child process, because a FAISS build that does not suit the GPU aborts instead of raising."""
    trial = (
        "import faiss, numpy; points = numpy.eye(8, dtype='float32');"
        "index = faiss.GpuIndexFlatL2(faiss.StandardGpuResources(), 8); index.add(points); index.search(points, 1)"
    )
    with suppress(subprocess.TimeoutExpired):
        run = partial(subprocess.run, [sys.executable, "-c", trial], capture_output=True, timeout=PROBE_SECONDS)
        return faiss.get_num_gpus() > 0 and run().returncode == 0
    return False


@cache
def _gpu_resources() -> Any:
    return faiss.StandardGpuResources()
