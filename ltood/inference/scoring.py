"""From images to verdicts, as a stream."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import batched, tee

import numpy as np
import torch
from torch import Tensor

from ltood.data.images import Source
from ltood.data.resizing import VIEW_COUNTS
from ltood.errors import LtoodError
from ltood.gate.scores import MainOutput
from ltood.inference.deciding import Decider
from ltood.inference.recognizer import Recognizer
from ltood.inference.specimens import GroupOf, Specimens
from ltood.inference.verdicts import Judged, Options, Result
from ltood.network.trunk import Encoded
from ltood.system import distributed
from ltood.system.device import explaining_faults
from ltood.system.streams import bursts


class Scoring:
    """One run of a model over some images. Options are checked before any image is read."""

    def __init__(
        self,
        model: Recognizer,
        options: Options,
        cached: bool = False,
        label_all: bool = False,
        group_of: GroupOf | None = None,
    ) -> None:
        """With `label_all`, rejected images get a label too. `options.group_by` needs `group_of`, which applies it."""
        self.model, self.options, self.cached = model, options, cached
        if options.views not in VIEW_COUNTS:
            raise LtoodError(f"views is {options.views}; give 1, 2 or 14")
        if options.group_by is not None and group_of is None:
            raise LtoodError("--group-by needs all of a group's images at once; use it with ltood score on a folder")
        self.decider = Decider(model, options, label_all)
        self.specimens = group_of and Specimens(model.calibration, group_of)
        self.classifies_all = label_all or group_of is not None  # a rejected image's group may be accepted

    def run(self, sources: Iterable[Source]) -> Iterator[Result]:
        return (judged.result for judged in self.label(self.judge(sources)))

    def judge(self, sources: Iterable[Source]) -> Iterator[Judged]:
        return distributed.spread(self._judge_share, sources)

    def judge_promptly(self, sources: Iterable[Source]) -> Iterator[Judged]:
        """As `judge`, for inputs that arrive over time: each is answered without waiting for the next."""
        if distributed.size() > 1:  # the processes must agree on their shares, which pauses would upset
            yield from self.judge(sources)
            return
        with closing(bursts(sources)) as stretches:
            for stretch in stretches:
                yield from self._judge_share(stretch)

    def _judge_share(self, sources: Iterable[Source]) -> Iterator[Judged]:
        with explaining_faults(), closing(self.encode(sources)) as chunks:
            for chunk in chunks:
                yield from self.judge_encoded(chunk)

    def encode(self, sources: Iterable[Source]) -> Generator[Sequence[tuple[Encoded, ...]], None, None]:
        """The trunks' part of the work, in chunks for `judge_encoded`. Several threads may be in it at once."""
        predictors, views = self.model.predictors, self.options.views
        paths = (os.fspath(source) if isinstance(source, os.PathLike) else source for source in sources)
        with ExitStack() as stack:
            streams = [
                stack.enter_context(closing(predictor.trunk.encode(copy, views, self.cached)))
                for predictor, copy in zip(predictors, tee(paths, len(predictors)))
            ]
            light = all(predictor.trunk.gives_features for predictor in predictors)
            yield from batched(zip(*streams), 64 if light else max(1, 64 // views))

    @torch.no_grad()
    def judge_encoded(self, chunk: Sequence[tuple[Encoded, ...]]) -> list[Judged]:
        """`chunk` holds each image as every predictor encoded it."""
        model, verdicts, rows = self.model, [], []
        for row, items in enumerate(chunk):
            path = items[0].source if isinstance(items[0].source, str) else None
            error = next((item.error for item in items if item.output is None), None)
            verdicts.append(
                Judged(Result(path, "error", error=error, note=items[0].note or None), None, items[0].digest.hex())
            )
            rows += [row] * (error is None)
        if not rows:
            return verdicts
        inputs = [
            torch.from_numpy(np.stack([chunk[row][number].output for row in rows])).to(model.device)  # type: ignore[misc]
            for number in range(len(model.predictors))
        ]
        outputs = model.main_outputs([views[:, 0] for views in inputs])
        scores = model.unfamiliarity(outputs).cpu().numpy()
        if not np.isfinite(scores).all():
            raise LtoodError("the model gave a score that is not a number; train it again")
        scores = np.where([chunk[row][0].blank for row in rows], scores.clip(model.blank_score), scores)
        features = model.predictors[0].description(outputs[0]).cpu().numpy()
        for row, score, own in zip(rows, scores.tolist(), features):
            verdicts[row].result, verdicts[row].features = self.decider.gated(verdicts[row].result, score), own.copy()
        named = np.flatnonzero([self.classifies_all or verdicts[row].result.status == "known" for row in rows])
        if len(named):
            self._classify([verdicts[rows[number]] for number in named], torch.from_numpy(named), inputs, outputs)
        return verdicts

    def _classify(self, verdicts: list[Judged], rows: Tensor, inputs: list[Tensor], outputs: list[MainOutput]) -> None:
        """The only place where the auxiliary branch runs."""
        model = self.model
        plain = [MainOutput(one.features[rows], one.logits[rows], one.index) for one in outputs]
        by_view = [model.probabilities([views[rows, 0] for views in inputs], plain)]
        for view in range(1, self.options.views):
            other = [views[rows, view] for views in inputs]
            by_view.append(model.probabilities(other, model.main_outputs(other)))
        for judged, first, mean in zip(verdicts, by_view[0].cpu().numpy(), torch.stack(by_view).mean(0).cpu().numpy()):
            judged.probabilities, judged.result = mean, self.decider.with_candidates(judged.result, first)

    def label(self, stream: Iterable[Judged]) -> Iterator[Judged]:
        """The steps that follow the networks' work."""
        if self.specimens:
            return self.specimens.judge_together(stream, self._decide_on_groups)
        return self.decider.decide(stream)

    def _decide_on_groups(self, stand_ins: list[Judged]) -> Iterator[Judged]:
        for one in stand_ins:
            assert one.result.ood_score is not None and one.probabilities is not None
            gated = self.decider.gated(one.result, one.result.ood_score)
            one.result = self.decider.with_candidates(gated, one.probabilities)
        return self.decider.decide(stand_ins)


def endless_scoring(model: Recognizer, options: Options) -> Scoring:
    """For a run with no last image."""
    if options.prior == "estimate":
        raise LtoodError("--prior estimate needs all the images before it can name one; use --prior online")
    scoring = Scoring(model, options)
    model.calibration.warn_if_short(options.keep)
    return scoring
