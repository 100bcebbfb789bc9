"""Training variants on one split and ranking them."""

import hashlib
import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel

from ltood import events
from ltood.config import GATE_KEYS, STAGE2_KEYS, TRUNK_KEYS, TUNING_KEYS, Config
from ltood.data.cache import cache_file
from ltood.data.encoded import unlabelled
from ltood.data.files import ImageFiles, StrPath
from ltood.data.grids import Frame
from ltood.data.labelled import Labelled, read_labelled
from ltood.data.selection import selected
from ltood.errors import LtoodError
from ltood.inference import metrics
from ltood.inference.evaluation import held_out_evaluation
from ltood.inference.record import Split
from ltood.inference.scoring import Scoring
from ltood.inference.verdicts import Options
from ltood.storage.journal import Journal
from ltood.training.dataset import Dataset, Listing, content_of
from ltood.training.fitting import complete
from ltood.training.search import prepare
from ltood.training.settings import default_recipe, resolve
from ltood.training.splitting import set_aside, split_for
from ltood.training.stage1 import Stage1, train_stage1
from ltood.version import VERSION
from ltood.workflows.running import running


class Run(BaseModel):
    """One variant with one seed."""

    figures: dict[str, float | None]
    class_accuracies: list[float]
    class_images: list[int]
    unreadable: dict[str, str]


class Variant(BaseModel):
    """Means over the seeds. All but `test_balanced` are measured on validation images."""

    settings: dict[str, str]
    balanced: float
    many: float | None
    medium: float | None
    few: float | None
    auroc: float | None
    test_balanced: float | None
    seconds: float  # as if it had been trained alone, without reading the images
    spread: float | None  # the standard deviation of `balanced` over the seeds
    within_noise: bool  # of the best


class Comparison(BaseModel):
    kind: Literal["ltood-comparison"] = "ltood-comparison"
    seeds: int
    variants: list[Variant]  # best first
    command: str  # trains the best
    unreadable: dict[str, str] = {}


def compare(
    data: Labelled,
    vary: Mapping[str, Sequence[object]],
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    outliers: StrPath | None = None,
    ood: StrPath | None = None,
    test: Labelled | None = None,
    seeds: int = 1,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Comparison:
    """Try every combination in `vary`. Finished runs are journalled, so an interrupted comparison continues."""
    with running(device, progress) as chosen, ExitStack() as kept:
        settings = dict(settings or {})
        recipe = recipe or default_recipe([*settings.items(), *((key, one) for key in vary for one in vary[key])])
        if clash := set(vary) & {"folds", "holdout", *settings}:
            raise LtoodError(f"cannot vary {clash.pop()}: it is fixed by --set, or it would change the split")
        if seeds < 1 or not vary or not all(vary.values()):
            raise LtoodError("compare needs at least one seed, and values to try, such as --vary loss=ce,focal")
        variants = [dict(zip(vary, map(str, values))) for values in product(*vary.values())]
        configs = [resolve(recipe, settings | variant, outliers is not None) for variant in variants]
        # In this order, variants that share features or stage 1 are neighbours.
        jobs = sorted(product(range(len(configs)), range(seeds)), key=lambda job: _sharing(configs[job[0]], job[1]))
        trainer = _Trainer(Listing.of(data, outliers), configs, ood, test, chosen)
        journal = kept.enter_context(_journal_for(trainer.listing, configs, ood, test))
        if done := {tuple(entry["job"]): Run(**entry["run"]) for entry in journal.entries()}:
            events.note(f"Continuing: {len(done)} runs were finished before.")
        if len({_sharing(config, 0)[0] for config in configs}) > 1:
            trainer.settle_groups(configs[0])
        for number, seed in events.track(jobs, "Comparing", len(jobs)):
            if (number, seed) not in done:
                done[number, seed] = trainer.run(configs[number], seed)
                journal.extend([{"job": (number, seed), "run": done[number, seed].model_dump()}])
        runs = [[done[number, seed] for seed in range(seeds)] for number in range(len(configs))]
    ranked = _rank(variants, runs)
    words = [
        "ltood",
        "train",
        "DATA" if isinstance(data, Frame) else str(data),
        *selected().options(),
        "--out",
        "model",
        "--recipe",
        str(recipe),
    ]
    words += ["--outliers", str(outliers)] if outliers else []
    words += [word for key, value in (settings | ranked[0].settings).items() for word in ("--set", f"{key}={value}")]
    return Comparison(seeds=seeds, variants=ranked, command=shlex.join(words), unreadable=runs[0][0].unreadable)


def _sharing(config: Config, seed: int) -> tuple[str, str]:
    """What must be equal to share the features, and to share stage 1."""
    stage1 = config.model_dump_json(exclude={*STAGE2_KEYS, *GATE_KEYS})
    return config.model_dump_json(
        include={*TRUNK_KEYS, "search", *TUNING_KEYS * config.tunes_first}
    ), f"{seed} {stage1}"


class _Trainer:
    """Remembers the last features and the last stage 1."""

    def __init__(
        self, listing: Listing, configs: list[Config], ood: StrPath | None, test: Labelled | None, device: torch.device
    ) -> None:
        self.listing, self.ood, self.test, self.device = listing, ood, test, device
        self.cross_fit = all(config.frozen for config in configs)
        self.datasets: dict[str, tuple[Config, Dataset]] = {}
        self.tunes_first = any(config.tunes_first for config in configs)
        self.stages: dict[str, tuple[Stage1, float]] = {}

    def settle_groups(self, config: Config) -> None:
        """Every variant takes the groups that this one finds, and so its split."""
        config = config.changed(tuned_blocks=0) if config.tunes_first else config
        found = replace(self.listing, outliers=[]).read(config, self.device).known.examples
        groups = {one.path: one.group for one in found}
        known = [one._replace(group=groups.get(os.path.abspath(one.path), "")) for one in self.listing.known]
        self.listing = replace(self.listing, known=known, settled=True)

    def run(self, config: Config, seed: int) -> Run:
        trunk_key, stage1_key = _sharing(config, seed)
        if trunk_key not in self.datasets:
            self.datasets = {trunk_key: prepare(self.listing, config, 0, self.device)}
        settled, dataset = self.datasets[trunk_key]
        config = config.changed(**{key: getattr(settled, key) for key in (*config.search, "tuned_blocks")})
        if stage1_key not in self.stages:
            start, known = time.perf_counter(), dataset.known
            if self.cross_fit and not self.tunes_first:
                split = split_for(config, known, None, 0)
            else:  # a tuning has seen the rest, so every variant is measured on these
                split = Split(*set_aside(known, config.holdout, 0))
            self.stages = {stage1_key: (train_stage1(config, dataset, split, "", seed), time.perf_counter() - start)}
        (stage1, seconds), start = self.stages[stage1_key], time.perf_counter()
        model = complete(config, stage1)
        seconds += time.perf_counter() - start

        held = held_out_evaluation(model)
        figures = {name: group.accuracy if group else None for name, group in held.groups.items()}
        figures |= {"balanced": held.balanced_accuracy, "seconds": seconds, "auroc": None, "test_balanced": None}
        unreadable = dict(dataset.unreadable)
        if self.ood:
            results = list(Scoring(model, Options(keep=1), cached=True).run(ImageFiles([self.ood])))
            unreadable |= {str(result.path): result.error for result in results if result.error}
            if unknown := [result.ood_score for result in results if not result.error]:
                figures["auroc"] = metrics.Roc.of(model.calibration.scores, np.array(unknown)).auroc()
        if self.test is not None:
            tested = model.evaluate(self.test, keep=1)
            figures["test_balanced"] = tested.balanced_accuracy
            unreadable |= tested.unreadable
        accuracies, images = zip(*((one.accuracy, one.test_images) for one in held.classes))
        return Run(figures=figures, class_accuracies=list(accuracies), class_images=list(images), unreadable=unreadable)


@contextmanager
def _journal_for(
    listing: Listing, configs: list[Config], ood: StrPath | None, test: Labelled | None
) -> Iterator[Journal]:
    """Finished runs, in a file named after everything that decides them. It goes once all are finished."""
    extra = Listing([] if test is None else read_labelled(test), unlabelled(ImageFiles([ood])) if ood else [], [])
    settings = [(config.model_dump(), content_of(config.weights)) for config in configs]
    name = hashlib.sha256(repr((VERSION, listing.fingerprint(), extra.fingerprint(), settings)).encode()).hexdigest()
    journal = Journal(cache_file().with_name(f"compare-{name[:16]}.jsonl"), {})
    with tempfile.TemporaryDirectory() as spare:
        try:
            if not journal.exists():
                journal.start()
            journal.extend([])
        except (LtoodError, OSError):
            events.warn(f"If this is interrupted, it must start again: cannot write in {journal.file.parent}.")
            journal = Journal(Path(spare, journal.file.name), {})
            journal.start()
        yield journal
        with suppress(OSError):
            journal.file.unlink()


def _rank(variants: list[dict[str, str]], runs: list[list[Run]]) -> list[Variant]:
    figures = [
        {name: np.array([run.figures[name] for run in seeds], float) for name in seeds[0].figures} for seeds in runs
    ]
    means: list[dict[str, Any]] = [
        {name: metrics.mean_or_none(values) for name, values in one.items()} for one in figures
    ]
    order = sorted(range(len(runs)), key=lambda row: (-means[row]["balanced"], -(means[row]["auroc"] or 0)))
    return [
        Variant(
            settings=variants[row],
            spread=float(figures[row]["balanced"].std(ddof=1)) if len(runs[row]) > 1 else None,
            within_noise=_within_noise(runs[order[0]], runs[row]),
            **means[row],
        )
        for row in order
    ]


def _within_noise(best: list[Run], other: list[Run]) -> bool:
    """Whether the gap is under two standard errors, from the paired gaps per class and from the seeds."""
    gaps = np.array([run.class_accuracies for run in best]) - np.array([run.class_accuracies for run in other])
    per_class, images = gaps.mean(0), np.array(best[0].class_images)
    # At least |gap| of a class's images were judged differently, and each of those is a coin toss if the two are equal.
    variance = max((np.abs(per_class) / images).sum() / len(images) ** 2, per_class.var(ddof=0) / len(images))
    if len(gaps) > 1:
        variance += gaps.mean(1).var(ddof=1) / len(gaps)
    return bool(per_class.mean() <= 2 * np.sqrt(variance))
