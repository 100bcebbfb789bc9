"""`Model`: what `ltood.train` and `ltood.load` return."""

import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from PIL import Image

from ltood import events
from ltood.data.columns import paths_in
from ltood.data.files import ImageFiles, StrPath
from ltood.data.grids import Frame, TableSource
from ltood.data.images import Source, snapshot
from ltood.data.labelled import Labelled
from ltood.errors import LtoodError, UnreadableImage
from ltood.gate.rates import DEFAULT_KEEP
from ltood.inference.counts import Count
from ltood.inference.evaluation import evaluate
from ltood.inference.figures import Evaluation
from ltood.inference.priors import Prior
from ltood.inference.recognizer import Recognizer
from ltood.inference.restriction import Only
from ltood.inference.scoring import Scoring
from ltood.inference.specimens import groups_in
from ltood.inference.verdicts import Options, Result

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
        max_error: float | None = None,
        pass_class: str | None = None,
        taxonomy: TableSource | None = None,
        only: Only | None = None,
        group_by: str | None = None,
        progress: events.Listener | None = None,
    ) -> list[Result]:
        """One result per input, in order. A folder stands for the images in it."""
        options = Options(keep, prior, top, coverage, views, max_error, pass_class, taxonomy, only, group_by)
        with events.listening(progress):
            return list(self._results(*self._scoring(images, options), promptly=False))

    def stream(self, images: Images, options: Options | None = None) -> Iterator[Result]:
        """As `score`, in flat memory. `images` is read on a thread, so that no result waits for a later input."""
        return self._results(Scoring(self, options or Options()), images, promptly=True)

    def count(
        self,
        images: Images,
        *,
        keep: float = DEFAULT_KEEP,
        views: int = 1,
        only: Only | None = None,
        group_by: str | None = None,
        progress: events.Listener | None = None,
    ) -> dict[str, Count]:
        """How many of the accepted images, or groups, belong to each class, under the mix that they suggest."""
        with events.listening(progress):
            scoring, images = self._scoring(
                images, Options(keep, "estimate", views=views, only=only, group_by=group_by)
            )
            deque(self._results(scoring, images, promptly=False), maxlen=0)
        return scoring.decider.counts()

    def _scoring(self, images: Images, options: Options) -> tuple[Scoring, Images]:
        if options.group_by is None:
            return Scoring(self, options), images
        paths = files_among(images, "group_by")
        return Scoring(self, options, group_of=groups_in(options.group_by, paths)), paths

    def _results(self, scoring: Scoring, images: Images, promptly: bool) -> Iterator[Result]:
        self.calibration.warn_if_short(scoring.options.keep)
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
        max_error: float | None = None,
        pass_class: str | None = None,
        taxonomy: TableSource | None = None,
        only: Only | None = None,
        group_by: str | None = None,
        progress: events.Listener | None = None,
    ) -> Evaluation:
        """Measure the model on labelled images, and on folders of unknown ones."""
        folders = [ood] if isinstance(ood, str | os.PathLike) else ood
        options = Options(keep, prior, top, coverage, views, max_error, pass_class, taxonomy, only, group_by)
        with events.listening(progress):
            return evaluate(self, data, folders, options)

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
            inputs = torch.from_numpy(np.concatenate([np.asarray(item.output) for item in chunk]))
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


def files_among(images: Images, asker: str) -> list[StrPath]:
    given = list(listed(images))
    if others := [one for one in given if not isinstance(one, str | os.PathLike)]:
        raise LtoodError(f"{asker} cannot group a {type(others[0]).__name__}; give files or folders")
    return given


def listed(images: Images) -> Iterable[Any]:
    """One input, or a collection of any kind, as an iterable."""
    if isinstance(images, Frame):
        return paths_in(images)
    if isinstance(images, np.ndarray):
        return images.ravel() if images.dtype.kind in "OUT" else images if images.ndim == 4 else [images]
    single = isinstance(images, str | Image.Image | ENCODED) or not isinstance(images, Iterable)
    return [images] if single else images  # type: ignore[return-value]
