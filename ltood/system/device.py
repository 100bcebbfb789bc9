"""Choosing the device and the number format from what the machine has."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from ltood import events
from ltood.errors import LtoodError, first_line
from ltood.system.cores import cpu_quota
from ltood.system.launch import one_of_several


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """By default a GPU if there is one that works, or else the CPU."""
    automatic = name in (None, "auto")
    if automatic:
        name = "cuda" if _has_card() else "cpu"
    if str(name) == "cuda" and one_of_several():
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        return _working(torch.device(str(name)))
    except (RuntimeError, AssertionError, ValueError) as error:
        if automatic and not one_of_several():  # under torchrun, all processes must use the same kind
            events.warn(f"Using the CPU, because torch cannot use the GPU: {first_line(error)}")
            return torch.device("cpu")
        raise LtoodError(f"cannot use the device '{name}': {first_line(error)}; try --device cpu") from error


def _has_card() -> bool:
    return torch.cuda.device_count() > 0  # unlike `is_available`, also with a driver that is too old


def _working(device: torch.device) -> torch.device:
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError("only cpu and cuda are supported")
    ones = torch.ones(8, 8, device=device)
    (ones @ ones).sum().item()  # only real work shows whether torch has kernels for this card
    torch.cuda.set_device(ones.device)
    return ones.device


@dataclass(frozen=True)
class Hardware:
    """What a device can do. No other code asks what kind it is."""

    device: torch.device

    @property
    def gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def name(self) -> str:
        if self.gpu:
            return f"{self.device}, {torch.cuda.get_device_name(self.device)}"
        return f"cpu, {torch.backends.cpu.get_cpu_capability()}"

    def formats(self) -> tuple[str, str]:
        """The number formats in words, and the reason for them."""
        scoring, tuning = (str(dtype).removeprefix("torch.") for dtype in (self.dtype, self.tuning_dtype))
        scoring += ", or int8 for DINOv2," * self.int8_pays
        reason = "the device has bfloat16" if self.dtype == torch.bfloat16 else "the device has no bfloat16"
        return f"{scoring} to score and {tuning} to tune", "LTOOD_FP32 is 1" if _fp32_only() else reason

    @property
    def x86(self) -> bool:
        return self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")

    @property
    def dtype(self) -> torch.dtype:
        """bf16 only where the hardware has it: emulated, it is several times slower than fp32."""
        if self.gpu:
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
            native = wide and torch.cpu.get_capabilities().get("avx512_bf16", False)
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

    def padded(self, images: int, batch: int) -> int:
        """How many images to run where there are fewer than a batch. Each new shape costs a search for kernels."""
        return min(batch, 2 ** (images - 1).bit_length()) if self.gpu else batch

    @property
    def free_memory(self) -> float:
        """The bytes that tensors can still take. On a CPU, the operating system has the last word."""
        if not self.gpu:
            return float("inf")
        free, total = torch.cuda.mem_get_info(self.device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(self.device)
        return min(free + torch.cuda.memory_reserved(self.device), allowed) - torch.cuda.memory_allocated(self.device)

    @property
    def tuning_dtype(self) -> torch.dtype:
        """A GPU without bf16 tunes in fp16. It scores in fp32, where no feature can overflow."""
        return torch.float16 if self.gpu and self.dtype == torch.float32 and not _fp32_only() else self.dtype

    @property
    def process_backend(self) -> str:
        return "nccl" if self.gpu else "gloo"

    def mixed_precision(self, wanted: bool = True, tuning: bool = False) -> torch.autocast:
        dtype = self.tuning_dtype if tuning else self.dtype
        enabled = wanted and dtype != torch.float32
        # CUDA graphs cannot be captured with autocast's weight cache on.
        return torch.autocast("cuda" if self.gpu else "cpu", dtype if enabled else None, enabled, cache_enabled=False)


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
        yield min(threads, cpu_quota() or threads)
    finally:
        torch.set_num_threads(threads)


@contextmanager
def explaining_faults() -> Iterator[None]:
    """Turn running out of memory, or a fault of the GPU, into advice."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise LtoodError(
                "out of memory; train with a smaller --set batch_size=N or --set image_size=N, or use --device cpu"
            ) from error
        if str(error).startswith(("CUDA", "cuDNN")):
            raise LtoodError(f"the GPU failed: {first_line(error)}; run ltood doctor, or use --device cpu") from error
        raise


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for the block, and leave the caller's random state on the CPU as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
