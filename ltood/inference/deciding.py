"""From a score and probabilities to a verdict, step by step: gate, allowed classes, class mix, label, review, name."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ltood import events
from ltood.errors import LtoodError
from ltood.gate.rates import check_share
from ltood.inference import priors
from ltood.inference.counts import Census, Count
from ltood.inference.error_rate import find_cut, shortfall
from ltood.inference.held_out import check_any_mix, rehearse
from ltood.inference.kinship import Kinship
from ltood.inference.recognizer import Recognizer
from ltood.inference.restriction import allowed_classes, class_number, restricted
from ltood.inference.spool import spooled
from ltood.inference.taxonomy import read_taxonomy
from ltood.inference.verdicts import Judged, Options, Result
from ltood.system import distributed

ONLINE_CUT_EVERY = 64  # accepted images, after which the cut for review follows the online mix


def _check(model: Recognizer, options: Options) -> None:
    check_share("keep", options.keep)
    if options.top < 1:
        raise LtoodError(f"top is {options.top}; give 1 or more")
    if options.max_error is not None and not 0 < options.max_error < 1:
        raise LtoodError(f"--max-error is {options.max_error:g}; give a share above 0 and below 1, such as 0.05")
    if options.pass_class is not None and options.max_error is None:
        raise LtoodError("--pass needs --max-error, the share of other classes' images that may get through")
    for offer, option in (("label sets", options.coverage), ("error rates", options.max_error)):
        if option is not None and not model.jointly_calibrated:
            raise LtoodError(f"this ensemble offers no {offer}; make it again with --val")
    if options.prior == "online" and distributed.size() > 1:
        raise LtoodError("the online prior needs the images in order; use --prior estimate under torchrun")
    if options.prior != "uniform" and model.keeps_training_prior:
        raise LtoodError("this model's classifier still holds the training prior; run ltood stage2 with another one")


class Decider:
    """One run's rules. With `label_all`, rejected images get a label too, as accuracy figures need."""

    def __init__(self, model: Recognizer, options: Options, label_all: bool) -> None:
        _check(model, options)
        self.classes, self.options, self.label_all = model.classes, options, label_all
        self.least_chance = None if options.coverage is None else model.calibration.least_chance(options.coverage)
        self.allowed, self.gate = None, model.calibration
        if options.only is not None:
            self.allowed = allowed_classes(options.only, model.classes)
            self.gate = restricted(self.gate, self.allowed, options.keep)
        self.mix: np.ndarray | None = None
        if options.prior == "train":
            self.mix = model.counts / model.counts.sum()
        elif options.prior not in priors.NAMED:
            self.mix = priors.given_mix(options.prior, model.classes)
        if self.mix is not None and self.allowed is not None:
            self.mix = self.mix * self.allowed
            if not self.mix.any():
                raise LtoodError("the prior gives no weight to any class in --only; give one of them a weight")
        self.online = priors.OnlineMix(len(model.classes))
        self.census = Census(self.gate, options.keep, len(model.classes))
        self.taxonomy = None if options.taxonomy is None else read_taxonomy(options.taxonomy, model.classes)
        self.kinship = self.taxonomy and Kinship.of(self.taxonomy, model.members[0])
        self.passed = None
        if options.pass_class is not None:
            self.passed = self.classes[number := class_number(options.pass_class, self.classes, "--pass")]
            if self.allowed is not None and not self.allowed[number]:
                raise LtoodError(f"--only leaves out {self.passed}, the class to --pass; add it")
        self.least_confidence, self.warned, self.accepted = math.inf, False, 0
        if options.max_error is not None and options.prior != "uniform":
            check_any_mix(self.gate)
        if options.prior != "estimate":
            self._set_cut(self.mix)

    def settings(self) -> dict[str, Any]:
        """The options, with what the files among them hold in place of their names."""
        read: dict[str, Any] = {"prior": self.mix.round(9).tolist()} if self.mix is not None else {}
        read |= {"only": np.flatnonzero(self.allowed).tolist()} if self.allowed is not None else {}
        read |= {"taxonomy": (self.taxonomy.ranks, self.taxonomy.lineages)} if self.taxonomy else {}
        return vars(self.options) | read

    def counts(self) -> dict[str, Count]:
        """Of the images that were accepted so far, or of the groups."""
        mix = np.ones(len(self.classes)) if self.mix is None else self.mix
        counts = enumerate(self.census.counts(mix if self.allowed is None else mix * self.allowed))
        return {self.classes[k]: count for k, count in counts if self.allowed is None or self.allowed[k]}

    def gated(self, result: Result, score: float) -> Result:
        p_value = float(self.gate.p_values(np.asarray(score)))
        return replace(
            result, status="unknown" if p_value <= 1 - self.options.keep else "known", ood_score=score, p_value=p_value
        )

    def with_candidates(self, result: Result, chances: np.ndarray) -> Result:
        """The label set, from probabilities as they were calibrated: for the plain view, with no prior."""
        if self.least_chance is None:
            return result
        order = np.argsort(-chances, kind="stable")
        order = order if self.allowed is None else order[self.allowed[order]]
        size = max(1, int((chances[order] >= self.least_chance).sum()))
        return replace(result, candidates=tuple(self.classes[k] for k in order[:size]))

    def decide(self, stream: Iterable[Judged]) -> Iterator[Judged]:
        """For images that the gate has judged."""
        stream = map(self._within_allowed, stream)
        for judged in self._after_estimating(stream) if self.options.prior == "estimate" else stream:
            accepted = judged.result.status == "known"
            if judged.probabilities is not None and (accepted or self.label_all):
                chances = self._under_the_mix(judged.probabilities, accepted)
                judged.result = self._labelled(judged.result, chances)
                if accepted:
                    judged.result = self._accepted(judged.result, chances)
            elif judged.result.candidates:
                judged.result = replace(judged.result, candidates=())
            if self.kinship and judged.result.status == "unknown" and judged.features is not None:
                name, rank = self.kinship.finest(judged.features)
                judged.result = replace(judged.result, name=name, rank=rank)
            yield judged

    def _within_allowed(self, judged: Judged) -> Judged:
        if self.allowed is None or judged.probabilities is None:
            return judged
        result, likeliest = judged.result, judged.probabilities.argmax()
        if result.status == "known" and not self.allowed[likeliest]:
            note = "; ".join(filter(None, (result.note, f"looks like {self.classes[likeliest]}, which is excluded")))
            judged.result = replace(result, status="unknown", p_value=0.0, note=note)
        judged.probabilities = priors.adjust(judged.probabilities, self.allowed)
        return judged

    def _after_estimating(self, stream: Iterable[Judged]) -> Iterator[Judged]:
        """Set the mix from all the accepted images, then replay the stream."""

        def noted() -> Iterator[Judged]:
            for judged in stream:
                if judged.result.status == "known" and judged.probabilities is not None:
                    known.write(judged.probabilities.astype(np.float32).tobytes())
                    judged = replace(judged, features=None)
                yield judged

        with tempfile.TemporaryFile() as known, spooled(noted()) as replay:
            if known.tell():
                known.flush()
                chances = np.memmap(known, np.float32, "r").reshape(-1, len(self.classes))
                self.mix = priors.tempered(priors.estimate_mix(chances))
                self._set_cut(self.mix)
            yield from replay

    def _under_the_mix(self, chances: np.ndarray, accepted: bool) -> np.ndarray:
        """Only accepted images inform an adaptive prior."""
        if self.options.prior == "online":
            if accepted and self.accepted and not self.accepted % ONLINE_CUT_EVERY:
                self._set_cut(self.online.counts + priors.PSEUDO_COUNT)
            chances = self.online.adjust(chances, learn=accepted)
        elif self.mix is not None:
            chances = priors.adjust(chances, self.mix)
        return chances

    def _labelled(self, result: Result, chances: np.ndarray) -> Result:
        order = np.argsort(-chances, kind="stable") if self.options.top > 1 else chances.argmax(0, keepdims=True)
        order = order if self.allowed is None else order[self.allowed[order]]
        (label, confidence), *others = [(self.classes[k], float(chances[k])) for k in order[: self.options.top]]
        return replace(result, label=label, confidence=confidence, alternatives=tuple(others))

    def _accepted(self, result: Result, chances: np.ndarray) -> Result:
        """Count the image, mark it if it is in doubt, and name it."""
        self.accepted += 1
        if self.options.prior == "estimate":
            self.census.add(chances, result.ood_score or 0)
        if self.options.max_error is not None:
            concerned = self.passed in (None, result.label)
            result = replace(result, review=concerned and (result.confidence or 0) <= self.least_confidence)
        if self.taxonomy:
            name, rank = self.taxonomy.finest(chances)
            result = replace(result, name=name, rank=rank)
        return result

    def _set_cut(self, mix: np.ndarray | None) -> None:
        if (rate := self.options.max_error) is not None:
            passed = None if self.passed is None else self.classes.index(self.passed)
            cut = find_cut(rehearse(self.gate, self.options.keep, mix, self.allowed), rate, passed)
            self.least_confidence = cut.confidence
            if cut.confidence == math.inf and not self.warned:
                self.warned = True
                events.warn(shortfall(cut, rate, self.passed))
