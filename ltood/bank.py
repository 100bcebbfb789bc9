"""Labelled images as the trunk gives them: all that fitting needs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ltood import distributed, events
from ltood.data.labelled import Example
from ltood.data.split import related_units
from ltood.data.store import Inputs, StoreWriter, select
from ltood.errors import LtoodError, some
from ltood.model.trunk import Encoded, Trunk

Unreadable = dict[str, str]  # path: cause


@dataclass(frozen=True)
class Bank:
    inputs: Inputs  # empty in a saved model whose branches part at the input
    examples: list[Example]  # with absolute paths
    digests: list[str]  # equal for identical pictures

    def __len__(self) -> int:
        return len(self.examples)

    def __add__(self, other: "Bank") -> "Bank":
        inputs = torch.cat([self.inputs[:], other.inputs[:]])
        return Bank(inputs, self.examples + other.examples, self.digests + other.digests)

    def where(self, mask: Sequence[bool] | np.ndarray) -> "Bank":
        rows = np.flatnonzero(mask)
        return Bank(
            select(self.inputs, rows), [self.examples[row] for row in rows], [self.digests[row] for row in rows]
        )

    def classes(self) -> list[str]:
        return sorted({example.label for example in self.examples})

    def labels(self, classes: Sequence[str]) -> Tensor:
        numbers = {name: number for number, name in enumerate(classes)}
        return torch.tensor([numbers[example.label] for example in self.examples], dtype=torch.long)

    def units(self) -> np.ndarray:
        return related_units(self.digests, [example.group for example in self.examples])

    def fit_for_calibrating(self, classes: Sequence[str], trained: "Bank") -> "Bank":
        """Without images of other classes, copies of training images, and images of the training images' groups."""
        if strangers := set(self.classes()) - set(classes):
            events.warn(f"Left out validation classes that the model does not have: {some(sorted(strangers))}.")
        digests, groups = set(trained.digests), {example.group for example in trained.examples} - {""}
        seen = np.array([digest in digests or one.group in groups for digest, one in zip(self.digests, self.examples)])
        if seen.any():
            events.warn(f"Left out {seen.sum()} validation images that copy a training image or share its group.")
        usable = ~seen & [example.label not in strangers for example in self.examples]
        if usable.sum() < 2:
            raise LtoodError(
                "too few validation images are left; give images of the model's classes not used in training"
            )
        return self.where(usable)


def read_bank(
    trunk: Trunk, examples: Sequence[Example], unreadable: Unreadable, task: str, scratch: Path | None = None
) -> Bank:
    """Put `examples` through the trunk. Files that cannot be read are left out, and added to `unreadable`."""
    encode = partial(trunk.encode, cached=True)
    paths = [example.path for example in examples]
    encoded = distributed.spread(encode, paths) if trunk.state else encode(paths)
    kept, digests, noted = [], [], []

    def readable(items: Iterable[Encoded]) -> Iterator[np.ndarray]:
        for item, example in zip(items, examples):
            if item.output is None:
                unreadable[example.path] = item.error
                continue
            kept.append(example._replace(path=os.path.abspath(example.path)))
            digests.append(item.digest.hex())
            noted.extend([f"{example.path} ({item.note})"] * bool(item.note))
            yield item.output[0]
        if not kept:
            raise LtoodError(f"no image could be read, starting with {paths[0]}: {unreadable[paths[0]]}")

    outputs = readable(events.track(encoded, task, len(paths)))
    inputs: Inputs
    if trunk.state:
        inputs = torch.from_numpy(np.stack(list(outputs)))
    else:
        writer = StoreWriter(scratch)
        for pixels in outputs:
            writer.append(pixels)
        inputs = writer.finish(trunk.config.image_size)
    if noted:
        events.note(f"Files with several pages: {some(noted, 3)}.")
    return Bank(inputs, kept, digests)


def unlabelled(paths: Iterable[str]) -> list[Example]:
    return [Example("", path) for path in paths]
