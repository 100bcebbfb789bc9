"""The trunk that holds a backbone, and so gives features."""

import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched, chain
from pathlib import Path

import numpy as np
import PIL
import torch
from torch import Tensor

from ltood import events
from ltood.config import Config
from ltood.data.cache import FeatureCache, cache_key
from ltood.data.images import UNLEARNED, Decoding, Source
from ltood.data.store import Inputs
from ltood.errors import UnreadableImage
from ltood.network.backbone import Backbone, create_backbone
from ltood.network.lean_vit import LeanVit, plain_vit_shape
from ltood.network.linear import Int8Linear, works
from ltood.network.trunk import Encoded, Keep, Trunk
from ltood.system import distributed
from ltood.system.device import Hardware, use_one_thread, worker_count
from ltood.system.streams import threaded_map

PIPELINE_VERSION = 2  # part of the cache key: raise it when decoding, resizing or the arithmetic changes


class FeatureTrunk(Trunk):
    """A backbone's weights, ready for inference."""

    gives_features = True

    @classmethod
    def of(
        cls, backbone: Backbone, config: Config, device: torch.device, decoding: Decoding = UNLEARNED
    ) -> "FeatureTrunk":
        state = {name: weight.contiguous() for name, weight in backbone.cpu().state_dict().items()}
        return cls(config, device, state, plain_vit_shape(backbone, config.image_size), decoding)

    def module(self) -> Backbone:
        with torch.random.fork_rng(devices=[]):
            backbone = create_backbone(self.config, load_weights=False)
        backbone.load_state_dict(self.state)
        return backbone.ready_for(self.device)

    def encode(self, sources: Iterable[Source], views: int = 1, cached: bool = False) -> Generator[Encoded, None, None]:
        with ExitStack() as stack:
            cache = stack.enter_context(closing(FeatureCache())) if cached and views == 1 else None
            read = partial(self._look_up, views=views, cache=cache, fingerprint=self._fingerprint if cache else b"")
            embed, gpu = partial(self._embed, forward=self._forward, cache=cache), Hardware(self.device).gpu

            def work(task: Sequence[Source]) -> Sequence[Encoded]:
                items = [read(source) for source in task]
                return items if gpu else embed(items)

            items: Iterable[Encoded] = stack.enter_context(closing(self._on_cores(work, sources, views)))
            if gpu:  # one thread feeds it, so that neither the decoders nor the reader of the results hold it up
                batches = batched(items, max(1, self._batch_size(self.device) // views))
                items = chain.from_iterable(stack.enter_context(closing(threaded_map(embed, batches, 1))))
            yield from items

    def _collect(self, paths: list[str], keep: Keep, scratch: Path | None) -> Inputs:
        return torch.from_numpy(np.stack(list(keep(distributed.spread(partial(self.encode, cached=True), paths)))))

    def embed(self, images: Inputs, task: str) -> Tensor:
        """Features of images that are already decoded, on the numeric path of `encode`."""
        gpu, size = Hardware(self.device).gpu, self._batch_size(self.device)
        forward, starts = self._forward, range(0, len(images), size)

        @torch.no_grad()
        def work(start: int) -> np.ndarray:
            return forward(images[start : start + size].to(self.device)).cpu().numpy()

        with worker_count() as workers:
            threads = partial(threaded_map, work, workers=1 if gpu else workers, initializer=use_one_thread)
            parts = list(events.track(distributed.spread(threads, starts), task, len(starts)))
        return torch.from_numpy(np.vstack(parts))

    def _look_up(self, source: Source, views: int, cache: FeatureCache | None, fingerprint: bytes) -> Encoded:
        key = b""
        if cache and isinstance(source, str):
            with suppress(UnreadableImage):  # decoding will give the cause
                key = cache_key(fingerprint, source)
            if entry := cache.get(key):
                return Encoded(source, np.frombuffer(entry[0], np.float32)[None], entry[1], entry[2], done=True)
        return replace(self._decode(source, views), key=key)

    def _embed(
        self, items: Sequence[Encoded], forward: Callable[[Tensor], Tensor], cache: FeatureCache | None
    ) -> Sequence[Encoded]:
        if waiting := [item for item in items if not item.done]:
            pixels = torch.from_numpy(np.concatenate([np.asarray(item.output) for item in waiting]))
            with torch.no_grad():
                outputs = forward(pixels.to(self.device)).cpu().numpy()
            for item, output in zip(waiting, np.split(outputs, len(waiting))):
                item.output, item.done = output, True
                if cache and item.key:
                    cache.put(item.key, (output.tobytes(), item.digest, item.note))
        return items

    @cached_property
    def _dtype(self) -> torch.dtype:
        measured = self.config.takes_shortcuts and self.config.weights == "pretrained"
        quantised = measured and self.vit and Hardware(self.device).int8_pays and works(Int8Linear)
        return torch.int8 if quantised else Hardware(self.device).dtype

    @property
    def _skips_padding(self) -> bool:
        """Only where images run one by one, as large ones do on a CPU: a batch needs one shape."""
        return self.config.skips_padding and not Hardware(self.device).gpu and self._batch_size(self.device) == 1

    @cached_property
    def _forward(self) -> Callable[[Tensor], Tensor]:
        batch = self._batch_size(self.device)
        skips = self._skips_padding
        network = LeanVit(self.state, self.vit, self.device, self._dtype, skips) if self.vit else self.module()

        def forward(pixels: Tensor) -> Tensor:
            # Kernels round differently for each shape. With one shape, no image affects another's features.
            size = Hardware(self.device).padded(len(pixels), batch)
            filler = pixels[:1].expand(-len(pixels) % size, -1, -1, -1)
            batches = torch.cat([pixels, filler]).contiguous(memory_format=torch.channels_last).split(size)
            with Hardware(self.device).mixed_precision(not self.vit):
                return torch.cat([network(batch) for batch in batches])[: len(pixels)]

        return forward

    @cached_property
    def _fingerprint(self) -> bytes:
        """Everything besides the file that decides a feature vector."""
        config = self.config
        settings = (PIPELINE_VERSION, PIL.__version__, config.backbone, config.image_size, config.resize)
        digest = hashlib.sha256(repr((*settings, self.device.type, self._dtype)).encode())
        if self._skips_padding:
            digest.update(b"thinned padding")
        if self.decoding != UNLEARNED:
            digest.update(repr(self.decoding).encode())
        for name in sorted(self.state):
            digest.update(self.state[name].numpy().tobytes())
        return digest.digest()
