"""Choosing the device and the number format from what the machine has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ltood.errors import LtoodError, first_line


def choose_device(name: str | torch.device | None = None) -> torch.device:
    if name in (None, "auto"):
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(str(name))
        if device.type not in ("cpu", "cuda"):
            raise ValueError("only cpu and cuda are supported")
        device = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ValueError) as error:
        raise LtoodError(f"cannot use the device '{name}': {first_line(error)}; try --device cpu") from error
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


@dataclass(frozen=True)
class Hardware:
    """What a device can do. No other code asks what kind it is."""

    device: torch.device

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def x86(self) -> bool:
        return self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")

    @property
    def dtype(self) -> torch.dtype:
        """bf16 only where the hardware has it: emulated, it is several times slower than fp32."""
        if self.gpu:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native and not _fp32_only() else torch.float32

    @property
    def int8_pays(self) -> bool:
        """On an x86 CPU without bf16. With it, int8 gains too little for what it loses."""
        return self.x86 and self.dtype == torch.float32 and not _fp32_only()

    @property
    def fused_attention_pays(self) -> bool:
        """torch's fused attention is the faster kind, except in bf16 on a CPU."""
        return self.gpu or self.dtype == torch.float32

    @property
    def pixels_per_batch(self) -> int:
        return 128 * 224**2 if self.gpu else 60_000

    @property
    def process_backend(self) -> str:
        return "nccl" if self.gpu else "gloo"

    def mixed_precision(self, wanted: bool = True) -> torch.autocast:
        # CUDA graphs cannot be captured with autocast's weight cache on.
        enabled = wanted and self.dtype == torch.bfloat16
        return torch.autocast("cuda" if self.gpu else "cpu", torch.bfloat16, enabled, cache_enabled=False)


def _fp32_only() -> bool:
    return os.environ.get("LTOOD_FP32") == "1"


def use_one_thread() -> None:
    """For a worker thread: whole images per core beat every core sharing each small matrix."""
    torch.get_num_threads()  # runs this thread's lazy set-up now, or it would undo the next line later
    torch.set_num_threads(1)


@contextmanager
def worker_count() -> Iterator[int]:
    """The cores to use. Restores the thread count afterwards, as `use_one_thread` changes it for new threads."""
    threads = torch.get_num_threads()
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


@contextmanager
def explaining_memory() -> Iterator[None]:
    """Turn running out of memory into advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise LtoodError(
                "out of memory; train with a smaller --set batch_size=N or --set image_size=N, or use --device cpu"
            ) from error
        raise


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's random state on the CPU as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
