"""From images to verdicts, as a stream."""

import json
import os
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import tee
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ltood.data.images import Source
from ltood.data.resizing import VIEW_COUNTS
from ltood.errors import LtoodError
from ltood.gate.rates import check_share
from ltood.gate.scores import MainOutput
from ltood.inference import priors
from ltood.inference.recognizer import Recognizer
from ltood.inference.verdicts import Options, Result, result_from_json
from ltood.network.trunk import Encoded
from ltood.system import distributed
from ltood.system.device import explaining_faults
from ltood.system.streams import batched, bursts


@dataclass
class Judged:
    """A verdict before a label is chosen. The label set comes from the plain view, with no prior: as calibrated."""

    result: Result
    probabilities: np.ndarray | None = None
    digest: str = ""
    features: np.ndarray | None = None  # of a rejected image, or of all with `label_all`: see Predictor.description


class Scoring:
    """One run of a model over some images. Options are checked before any image is read."""

    def __init__(self, model: Recognizer, options: Options, cached: bool = False, label_all: bool = False) -> None:
        """With `label_all`, rejected images get a label too, as accuracy figures need."""
        self.model, self.options, self.cached, self.label_all = model, options, cached, label_all
        check_share("keep", options.keep)
        if options.views not in VIEW_COUNTS:
            raise LtoodError(f"views is {options.views}; give 1, 2 or 14")
        if options.top < 1:
            raise LtoodError(f"top is {options.top}; give 1 or more")
        if options.coverage is not None and not model.jointly_calibrated:
            raise LtoodError("this ensemble offers no label sets; make it again with --val")
        self.least_chance = None if options.coverage is None else model.calibration.least_chance(options.coverage)
        if options.prior == "online" and distributed.size() > 1:
            raise LtoodError("the online prior needs the images in order; use --prior estimate under torchrun")
        if options.prior != "uniform" and model.keeps_training_prior:
            raise LtoodError(
                "this model's classifier still holds the training prior; run ltood stage2 with another one"
            )
        self.mix: np.ndarray | None = None
        if options.prior == "train":
            self.mix = model.counts / model.counts.sum()
        elif options.prior not in priors.NAMED:
            self.mix = priors.given_mix(options.prior, model.classes)
        self.online = priors.OnlineMix(len(model.classes))
        self.expected_counts = np.zeros(len(model.classes))  # of accepted images, summed over their probabilities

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

    def encode(self, sources: Iterable[Source]) -> Generator[list[tuple[Encoded, ...]], None, None]:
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
    def judge_encoded(self, chunk: list[tuple[Encoded, ...]]) -> list[Judged]:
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
        p_values, rejected = model.calibration.p_values(scores), model.calibration.rejects(scores, self.options.keep)
        for row, score, p_value, unknown in zip(rows, scores.tolist(), p_values.tolist(), rejected):
            status: Literal["known", "unknown"] = "unknown" if unknown else "known"
            verdicts[row].result = replace(verdicts[row].result, status=status, ood_score=score, p_value=p_value)
        features = model.predictors[0].description(outputs[0]).cpu().numpy()
        for number in np.flatnonzero(rejected | self.label_all):
            verdicts[rows[number]].features = features[number].copy()
        named = np.flatnonzero(~rejected | self.label_all)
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
            judged.probabilities = mean
            if self.least_chance is not None:
                size = max(1, int((first >= self.least_chance).sum()))
                likeliest = np.argsort(-first, kind="stable")[:size]
                judged.result = replace(judged.result, candidates=tuple(model.classes[k] for k in likeliest))

    def label(self, stream: Iterable[Judged]) -> Iterator[Judged]:
        """Apply the prior and name the images. Only accepted ones inform an adaptive prior."""
        classes, prior = self.model.classes, self.options.prior
        for judged in self._after_estimating(stream) if prior == "estimate" else stream:
            chances, accepted = judged.probabilities, judged.result.status == "known"
            if chances is not None:
                if prior == "online":
                    chances = self.online.adjust(chances, learn=accepted)
                elif self.mix is not None:
                    chances = priors.adjust(chances, self.mix)
                self.expected_counts += chances * accepted
                order = (
                    np.argsort(-chances, kind="stable")[: self.options.top]
                    if self.options.top > 1
                    else [chances.argmax()]
                )
                (label, confidence), *others = [(classes[k], float(chances[k])) for k in order]
                judged.result = replace(judged.result, label=label, confidence=confidence, alternatives=tuple(others))
            yield judged

    def _after_estimating(self, stream: Iterable[Judged]) -> Iterator[Judged]:
        """Set the mix from the whole stream, then replay the stream from temporary files."""
        width = len(self.model.classes)
        with (
            tempfile.TemporaryFile("w+") as verdicts,
            tempfile.TemporaryFile() as known,
            tempfile.TemporaryFile() as rest,
        ):
            files = {"known": known, "unknown": rest}
            for judged in stream:
                print(json.dumps([vars(judged.result), judged.probabilities is not None, judged.digest]), file=verdicts)
                if judged.probabilities is not None:
                    files[judged.result.status].write(judged.probabilities.tobytes())
            if known.tell():
                known.flush()
                self.mix = priors.tempered(priors.estimate_mix(np.memmap(known, np.float32, "r").reshape(-1, width)))
            for file in (verdicts, known, rest):
                file.seek(0)
            for fields, named, digest in map(json.loads, verdicts):
                chances = np.frombuffer(files[fields["status"]].read(4 * width), np.float32) if named else None
                yield Judged(result_from_json(fields), chances, digest)


def endless_scoring(model: Recognizer, options: Options) -> Scoring:
    """For a run with no last image."""
    if options.prior == "estimate":
        raise LtoodError("--prior estimate needs all the images before it can name one; use --prior online")
    scoring = Scoring(model, options)
    model.calibration.warn_if_short(options.keep)
    return scoring
