"""Choosing the device and the number format from what the machine has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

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


def compute_dtype(device: torch.device) -> torch.dtype:
    """bf16 only where the hardware has it: emulated, it is several times slower than fp32."""
    if _fp32_only():
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def int8_pays(device: torch.device) -> bool:
    """On an x86 CPU without bf16. With it, int8 gains too little for what it loses."""
    return device.type == "cpu" and has_avx() and compute_dtype(device) == torch.float32 and not _fp32_only()


def has_avx() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _fp32_only() -> bool:
    return os.environ.get("LTOOD_FP32") == "1"


def mixed_precision(device: torch.device) -> torch.autocast:
    # CUDA graphs cannot be captured with autocast's weight cache on.
    enabled = compute_dtype(device) == torch.bfloat16
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", torch.bfloat16, enabled, cache_enabled=False)


def fused_attention_pays(device: torch.device) -> bool:
    """torch's fused attention is the faster kind, except in bf16 on a CPU."""
    return device.type == "cuda" or compute_dtype(device) == torch.float32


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
