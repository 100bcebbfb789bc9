"""The trunk: all that lies before the branches part. It runs once per image, beside the decoding."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import PIL
import torch
from torch import Tensor

from ltood import distributed, events, hardware
from ltood.config import Config
from ltood.data.cache import FeatureCache
from ltood.data.images import Source, file_digest, read_image
from ltood.data.resizing import to_views
from ltood.data.store import ImageStore
from ltood.errors import UnreadableImage
from ltood.model.backbone import Backbone, create_backbone
from ltood.model.lean_vit import LeanVit, VitShape, plain_vit_shape
from ltood.streams import batched, threaded_map

PIPELINE_VERSION = 1  # part of the cache key: raise it when decoding, resizing or the arithmetic changes
# The backbones on which int8 is measured to keep accuracy and calibration.
INT8_BACKBONES = ("vit_small_patch14_dinov2", "vit_base_patch14_dinov2")
PIXELS_PER_CPU_BATCH = 60_000
PIXELS_PER_GPU_BATCH = 128 * 224**2


@dataclass
class Encoded:
    """One input after the trunk."""

    source: Source
    output: np.ndarray | None = None  # one row per view; None if the input is unreadable
    digest: bytes = b""  # equal for identical copies of a picture
    note: str = ""
    error: str = ""
    key: bytes = b""  # where to cache the output
    done: bool = False


class Trunk:
    """A backbone's weights, ready for inference. With no weights, the branches part at the input and get pixels."""

    def __init__(self, config: Config, state: Mapping[str, Tensor], vit: VitShape | None, device: torch.device) -> None:
        self.config, self.state, self.vit, self.device = config, dict(state), vit, device

    @classmethod
    def of(cls, backbone: Backbone | None, config: Config, device: torch.device) -> "Trunk":
        if backbone is None:
            return cls(config, {}, None, device)
        state = {name: weight.contiguous() for name, weight in backbone.cpu().state_dict().items()}
        return cls(config, state, plain_vit_shape(backbone, config.image_size), device)

    def backbone(self) -> Backbone:
        with torch.random.fork_rng(devices=[]):
            backbone = create_backbone(self.config, load_weights=False)
        backbone.load_state_dict(self.state)
        return backbone.ready_for(self.device)

    def encode(self, sources: Iterable[Source], views: int = 1, cached: bool = False) -> Generator[Encoded, None, None]:
        """One result per source, in order. With `cached`, files are looked up in the feature cache and added to it."""
        tasks = batched(sources, _images_within(PIXELS_PER_CPU_BATCH, self.config.image_size**2, views))
        with ExitStack() as stack:
            workers = stack.enter_context(hardware.worker_count())
            cache = stack.enter_context(closing(FeatureCache())) if cached and self.state and views == 1 else None
            read = partial(self._read, views=views, cache=cache, fingerprint=self._fingerprint if cache else b"")
            embed = partial(self._embed, forward=self._forward, cache=cache)
            on_cpu = self.device.type == "cpu"

            def work(task: list[Source]) -> list[Encoded]:
                items = [read(source) for source in task]
                return embed(items) if on_cpu else items

            done = stack.enter_context(closing(threaded_map(work, tasks, workers, hardware.use_one_thread)))
            items = (item for task in done for item in task)
            if on_cpu:
                yield from items
                return
            # One thread feeds the GPU, so that neither the decoders nor the reader of the results hold it up.
            batches = batched(items, max(1, self._batch_size // views))
            for batch in stack.enter_context(closing(threaded_map(embed, batches, 1))):
                yield from batch

    def embed(self, images: ImageStore, task: str) -> Tensor:
        """Features of images that are already decoded, on the numeric path of `encode`."""
        on_cpu, size = self.device.type == "cpu", self._batch_size
        forward, starts = self._forward, range(0, len(images), size)

        @torch.no_grad()
        def work(start: int) -> np.ndarray:
            return forward(images[start : start + size].to(self.device)).cpu().numpy()

        with hardware.worker_count() as workers:
            threads = partial(threaded_map, work, workers=workers if on_cpu else 1, initializer=hardware.use_one_thread)
            parts = list(events.track(distributed.spread(threads, starts), task, len(starts)))
        return torch.from_numpy(np.vstack(parts))

    def _read(self, source: Source, views: int, cache: FeatureCache | None, fingerprint: bytes) -> Encoded:
        size, key = self.config.image_size, b""
        try:
            if cache and isinstance(source, str):
                key = hashlib.sha256(fingerprint + file_digest(source)).digest()
                if entry := cache.get(key):
                    return Encoded(source, np.frombuffer(entry[0], np.float32)[None], entry[1], entry[2], done=True)
            picture = read_image(source, size)
        except UnreadableImage as error:
            return Encoded(source, error=str(error), done=True)
        pixels = np.stack(to_views(picture.image, size, self.config.resize, views))
        digest = hashlib.sha256(np.ascontiguousarray(pixels[0]).data).digest()[:16]
        return Encoded(source, pixels, digest, picture.note, key=key)

    def _embed(
        self, items: list[Encoded], forward: Callable[[Tensor], Tensor], cache: FeatureCache | None
    ) -> list[Encoded]:
        if waiting := [item for item in items if not item.done]:
            pixels = torch.from_numpy(np.concatenate([item.output for item in waiting])).permute(0, 3, 1, 2)
            with torch.no_grad():
                outputs = forward(pixels.to(self.device if self.state else "cpu")).cpu().numpy()
            for item, output in zip(waiting, np.split(outputs, len(waiting))):
                item.output, item.done = output, True
                if cache and item.key:
                    cache.put(item.key, (output.tobytes(), item.digest, item.note))
        return items

    @cached_property
    def _batch_size(self) -> int:
        pixels = PIXELS_PER_CPU_BATCH if self.device.type == "cpu" else PIXELS_PER_GPU_BATCH
        return _images_within(pixels, self.config.image_size**2)

    @cached_property
    def _dtype(self) -> torch.dtype:
        measured = self.config.backbone.partition(".")[0] in INT8_BACKBONES and self.config.weights == "pretrained"
        quantised = measured and self.vit and hardware.int8_pays(self.device)
        return torch.int8 if quantised else hardware.compute_dtype(self.device)

    @cached_property
    def _forward(self) -> Callable[[Tensor], Tensor]:
        if not self.state:
            return torch.nn.Identity()
        size = self._batch_size
        network = LeanVit(self.state, self.vit, self.device, self._dtype) if self.vit else self.backbone()

        def forward(pixels: Tensor) -> Tensor:
            # Kernels round differently for each shape. With one shape, no image affects another's features.
            filler = pixels[:1].expand(-len(pixels) % size, -1, -1, -1)
            batches = torch.cat([pixels, filler]).contiguous(memory_format=torch.channels_last).split(size)
            with nullcontext() if self.vit else hardware.mixed_precision(self.device):
                return torch.cat([network(batch) for batch in batches])[: len(pixels)]

        return forward

    @cached_property
    def _fingerprint(self) -> bytes:
        """Everything besides the file that decides a feature vector."""
        config = self.config
        settings = (PIPELINE_VERSION, PIL.__version__, config.backbone, config.image_size, config.resize)
        digest = hashlib.sha256(repr((*settings, self.device.type, self._dtype)).encode())
        for name in sorted(self.state):
            digest.update(self.state[name].numpy().tobytes())
        return digest.digest()


def _images_within(pixels: int, area: int, views: int = 1) -> int:
    return max(1, pixels // max(area, 64**2) // views)
