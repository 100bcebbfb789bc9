"""Training variants on one split and ranking them."""

import hashlib
import json
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from pydantic import BaseModel

import ltood
from ltood import events, metrics
from ltood.api import default_recipe, running
from ltood.bank import unlabelled
from ltood.config import GATE_KEYS, STAGE2_KEYS, TRUNK_KEYS, Config
from ltood.data.cache import cache_file
from ltood.data.files import ImageFiles, StrPath
from ltood.data.labelled import read_labelled
from ltood.errors import LtoodError
from ltood.evaluation import held_out_evaluation
from ltood.member import Member
from ltood.recipes import resolve
from ltood.recognizer import Model
from ltood.saving.atomic import write_file
from ltood.scoring import Options, Scoring
from ltood.training.dataset import Dataset, Listing, content_of
from ltood.training.fitting import complete
from ltood.training.members import split, train_member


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
    data: StrPath,
    vary: Mapping[str, Sequence[object]],
    *,
    recipe: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    outliers: StrPath | None = None,
    ood: StrPath | None = None,
    test: StrPath | None = None,
    seeds: int = 1,
    device: str | None = None,
    progress: events.Listener | None = None,
) -> Comparison:
    """Try every combination in `vary`. Finished runs are journalled, so an interrupted comparison continues."""
    with running(device, progress) as chosen:
        recipe, settings = recipe or default_recipe(chosen), dict(settings or {})
        if clash := set(vary) & {"folds", "holdout", *settings}:
            raise LtoodError(f"cannot vary {clash.pop()}: it is fixed by --set, or it would change the split")
        if seeds < 1 or not vary or not all(vary.values()):
            raise LtoodError("compare needs at least one seed, and values to try, such as --vary loss=ce,focal")
        variants = [dict(zip(vary, map(str, values))) for values in product(*vary.values())]
        configs = [resolve(recipe, settings | variant, outliers is not None) for variant in variants]
        trainer = _Trainer(Listing.of(data, outliers), configs, ood, test, chosen)
        journal = _Journal(trainer.listing, configs, ood, test)
        # In this order, variants that share features or stage 1 are neighbours.
        jobs = sorted(product(range(len(configs)), range(seeds)), key=lambda job: _sharing(configs[job[0]], job[1]))
        for number, seed in events.track(jobs, "Comparing", len(jobs)):
            if f"{number}/{seed}" not in journal.runs:
                journal.add(f"{number}/{seed}", trainer.run(configs[number], seed))
        runs = [[journal.runs[f"{number}/{seed}"] for seed in range(seeds)] for number in range(len(configs))]
        journal.file.unlink(missing_ok=True)
    ranked = _rank(variants, runs)
    words = ["ltood", "train", str(data), "--out", "model", "--recipe", str(recipe)]
    words += ["--outliers", str(outliers)] if outliers else []
    words += [word for key, value in (settings | ranked[0].settings).items() for word in ("--set", f"{key}={value}")]
    return Comparison(seeds=seeds, variants=ranked, command=shlex.join(words), unreadable=runs[0][0].unreadable)


def _sharing(config: Config, seed: int) -> tuple[str, str]:
    """What must be equal to share the features, and to share stage 1."""
    stage1 = config.model_dump_json(exclude={*STAGE2_KEYS, *GATE_KEYS})
    return config.model_dump_json(include=set(TRUNK_KEYS)), f"{seed} {stage1}"


class _Trainer:
    """Remembers the last features and the last stage 1."""

    def __init__(
        self, listing: Listing, configs: list[Config], ood: StrPath | None, test: StrPath | None, device: torch.device
    ) -> None:
        self.listing, self.ood, self.test, self.device = listing, ood, test, device
        self.cross_fit = all(config.frozen for config in configs)
        self.datasets: dict[str, Dataset] = {}
        self.members: dict[str, tuple[Member, float]] = {}

    def run(self, config: Config, seed: int) -> Run:
        trunk_key, stage1_key = _sharing(config, seed)
        if trunk_key not in self.datasets:
            self.datasets = {trunk_key: self.listing.read(config, self.device)}
        dataset = self.datasets[trunk_key]
        if stage1_key not in self.members:
            start, sizes = time.perf_counter(), dataset.known.labels(dataset.known.classes()).bincount().tolist()
            if not self.cross_fit:
                known, val = split(dataset.known, config.holdout, seed=0)
                dataset = replace(dataset, known=known, val=val)
            member = replace(train_member(dataset, config, seed, split_seed=0), class_sizes=sizes)
            self.members = {stage1_key: (member, time.perf_counter() - start)}
        member, seconds = self.members[stage1_key]
        member.config, start = config, time.perf_counter()
        model = Model([member], complete(member))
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
        if self.test:
            tested = model.evaluate(self.test, keep=1)
            figures["test_balanced"] = tested.balanced_accuracy
            unreadable |= tested.unreadable
        accuracies, images = zip(*((one.accuracy, one.test_images) for one in held.classes))
        return Run(figures=figures, class_accuracies=list(accuracies), class_images=list(images), unreadable=unreadable)


class _Journal:
    """Finished runs, in a file named after everything that decides them."""

    def __init__(self, listing: Listing, configs: list[Config], ood: StrPath | None, test: StrPath | None) -> None:
        extra = Listing(read_labelled(test) if test else [], unlabelled(ImageFiles([ood])) if ood else [], [])
        settings = [(config.model_dump(), content_of(config.weights)) for config in configs]
        identity = repr((ltood.__version__, listing.fingerprint(), extra.fingerprint(), settings))
        self.file: Path = cache_file().with_name(f"compare-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.json")
        saved = json.loads(self.file.read_bytes()) if self.file.is_file() else {}
        self.runs = {name: Run(**run) for name, run in saved.items()}
        if self.runs:
            events.note(f"Continuing: {len(self.runs)} runs were finished before.")

    def add(self, name: str, run: Run) -> None:
        self.runs[name] = run
        write_file(self.file, json.dumps({name: run.model_dump() for name, run in self.runs.items()}))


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
