"""`Model`: what `ltood.train` and `ltood.load` return."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from ltood import events
from ltood.data.columns import paths_in
from ltood.data.files import ImageFiles, StrPath
from ltood.data.grids import Frame
from ltood.data.images import Source, snapshot
from ltood.data.labelled import Labelled
from ltood.errors import LtoodError, UnreadableImage
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference.evaluation import Evaluation, evaluate
from ltood.inference.priors import Prior
from ltood.inference.recognizer import Recognizer
from ltood.inference.scoring import Scoring
from ltood.inference.verdicts import Options, Result
from ltood.system.streams import batched

Images = Source | Iterable[Source] | Frame
ENCODED = bytes | bytearray | memoryview


class Model(Recognizer):
    def score(
        self,
        images: Images,
        *,
        keep: float = DEFAULT_KEEP,
        prior: Prior = "uniform",
        top: int = 1,
        coverage: float | None = None,
        views: int = 1,
        progress: events.Listener | None = None,
    ) -> list[Result]:
        """One result per input, in order. A folder stands for the images in it."""
        with events.listening(progress):
            return list(self._results(images, Options(keep, prior, top, coverage, views), promptly=False))

    def stream(self, images: Images, options: Options | None = None) -> Iterator[Result]:
        """As `score`, in flat memory. `images` is read on a thread, so that no result waits for a later input."""
        return self._results(images, options or Options(), promptly=True)

    def _results(self, images: Images, options: Options, promptly: bool) -> Iterator[Result]:
        scoring = Scoring(self, options)
        self.calibration.warn_if_short(options.keep)
        verdicts = (scoring.judge_promptly if promptly else scoring.judge)(each(images))
        return (judged.result for judged in scoring.label(events.track(verdicts, "Scoring", None)))

    def evaluate(
        self,
        data: Labelled,
        ood: StrPath | Sequence[StrPath] = (),
        *,
        keep: float = DEFAULT_KEEP,
        prior: Prior = "uniform",
        top: int = 1,
        coverage: float | None = None,
        views: int = 1,
        progress: events.Listener | None = None,
    ) -> Evaluation:
        """Measure the model on labelled images, and on folders of unknown ones."""
        folders = [ood] if isinstance(ood, str | os.PathLike) else ood
        with events.listening(progress):
            return evaluate(self, data, folders, Options(keep, prior, top, coverage, views))

    @torch.no_grad()
    def embed(self, images: Images) -> np.ndarray:
        """Main-branch features, one row per input. An ensemble gives its first member's."""
        trunk, main = self.predictors[0].trunk, self.predictors[0].branches.main
        parts = [np.empty((0, main.width), np.float32)]
        for chunk in batched(trunk.encode(each(images)), 64):
            for item in chunk:
                if item.output is None:
                    raise UnreadableImage(
                        f"cannot read {item.source if isinstance(item.source, str) else 'an image'}: {item.error}"
                    )
            inputs = torch.from_numpy(np.concatenate([item.output for item in chunk]))
            parts.append(main.features(inputs.to(self.device)).cpu().numpy())
        return np.concatenate(parts)


def each(images: Images) -> Iterator[Source]:
    """The inputs one by one, with folders opened up. Each is taken as it is now, since an iterator may reuse it."""
    for image in listed(images):
        if isinstance(image, str | os.PathLike):
            yield from ImageFiles([image]) if os.path.isdir(image) else [str(os.fspath(image))]
        elif isinstance(image, Image.Image):
            yield snapshot(image)
        elif isinstance(image, np.ndarray):
            yield image.copy()
        elif isinstance(image, ENCODED):
            yield bytes(image)
        else:
            raise LtoodError(f"cannot score a {type(image).__name__}; give paths, bytes, PIL images or NumPy arrays")


def listed(images: Images) -> Iterable[Any]:
    """One input, or a collection of any kind, as an iterable."""
    if isinstance(images, Frame):
        return paths_in(images)
    if isinstance(images, np.ndarray):
        return images.ravel() if images.dtype.kind in "OUT" else images if images.ndim == 4 else [images]
    single = isinstance(images, str | Image.Image | ENCODED) or not isinstance(images, Iterable)
    return [images] if single else images  # type: ignore[return-value]
