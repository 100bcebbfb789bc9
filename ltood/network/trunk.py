"""The trunk: all that lies before the branches part. It runs once per image, beside the decoding."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched, chain
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ltood import events
from ltood.config import Config
from ltood.data.blanks import BLANK, has_blank_class, is_blank
from ltood.data.encoded import EncodedSet, Unreadable
from ltood.data.images import UNLEARNED, Decoding, Source, read_image
from ltood.data.labelled import Example
from ltood.data.resizing import to_views
from ltood.data.store import ImageStore, Inputs
from ltood.errors import LtoodError, UnreadableImage, some
from ltood.network.lean_vit import VitShape
from ltood.system import distributed
from ltood.system.device import Hardware, use_one_thread, worker_count
from ltood.system.streams import threaded_map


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

    @property
    def blank(self) -> bool:
        return self.note.endswith(BLANK)


Keep = Callable[[Iterable[Encoded]], Iterator[np.ndarray]]


class Trunk(ABC):
    """Turns images into what the branches take."""

    gives_features: ClassVar[bool]  # or else pixels, which a model does not store

    def __init__(
        self,
        config: Config,
        device: torch.device,
        state: Mapping[str, Tensor] = {},
        vit: VitShape | None = None,
        decoding: Decoding = UNLEARNED,
    ) -> None:
        self.config, self.device, self.state, self.vit = config, device, dict(state), vit
        self.decoding = decoding

    @abstractmethod
    def encode(self, sources: Iterable[Source], views: int = 1, cached: bool = False) -> Generator[Encoded, None, None]:
        """One result per source, in order. With `cached`, files are looked up in the feature cache and added to it."""

    @abstractmethod
    def module(self) -> nn.Module:
        """The same work on decoded pixels, as a plain torch module."""

    @abstractmethod
    def _collect(self, paths: list[str], keep: Keep, scratch: Path | None) -> Inputs:
        """The outputs for `paths` that pass through `keep`."""

    def read(
        self, examples: Sequence[Example], unreadable: Unreadable, task: str, scratch: Path | None = None
    ) -> EncodedSet:
        """Encode labelled files. Those that cannot be read are left out, and added to `unreadable`."""
        paths, kept, digests, noted, blank = [example.path for example in examples], [], [], [], []

        def readable(items: Iterable[Encoded]) -> Iterator[np.ndarray]:
            for item, example in zip(events.track(items, task, len(paths)), examples):
                if item.output is None:
                    unreadable[example.path] = item.error
                    continue
                kept.append(example._replace(path=os.path.abspath(example.path)))
                digests.append(item.digest.hex())
                noted.extend([f"{example.path} ({item.note})"] * bool(item.note))
                blank.append(item.blank)
                yield item.output[0]
            if not kept:
                raise LtoodError(f"no image could be read, starting with {paths[0]}: {unreadable[paths[0]]}")

        inputs = self._collect(paths, readable, scratch)
        if noted:
            events.note(f"Files to look at: {some(noted, 3)}.")
        return EncodedSet(inputs, kept, digests, has_blank_class([one.label for one in kept], blank))

    def _decode(self, source: Source, views: int) -> Encoded:
        try:
            picture = read_image(source, self.config.image_size, self.decoding)
        except UnreadableImage as error:
            return Encoded(source, error=str(error), done=True)
        pixels = np.stack(to_views(picture.image, self.config.image_size, self.config.resize, views))
        digest = hashlib.sha256(np.ascontiguousarray(pixels[0]).data).digest()[:16]
        pixels = pixels.transpose(0, 3, 1, 2)
        notes = (picture.note, BLANK * bool(is_blank(torch.from_numpy(pixels[:1]))))
        return Encoded(source, pixels, digest, "; ".join(filter(None, notes)))

    def _on_cores(
        self, work: Callable[[Sequence[Source]], Sequence[Encoded]], sources: Iterable[Source], views: int
    ) -> Generator[Encoded, None, None]:
        tasks = batched(sources, max(1, self._batch_size(torch.device("cpu")) // views))
        with worker_count() as workers, closing(threaded_map(work, tasks, workers, use_one_thread)) as done:
            yield from chain.from_iterable(done)

    def _batch_size(self, device: torch.device) -> int:
        return max(1, Hardware(device).pixels_per_batch // max(self.config.image_size, 64) ** 2)


class PixelTrunk(Trunk):
    """It only decodes: for a backbone that is about to train, or one that lies inside the branches."""

    gives_features = False

    def encode(self, sources: Iterable[Source], views: int = 1, cached: bool = False) -> Generator[Encoded, None, None]:
        return self._on_cores(lambda task: [self._decode(source, views) for source in task], sources, views)

    def module(self) -> nn.Module:
        return nn.Identity()

    def _collect(self, paths: list[str], keep: Keep, scratch: Path | None) -> Inputs:
        return ImageStore.of(keep(distributed.spread(self.encode, paths)), self.config.image_size, scratch)
