"""Priors, label sets, views and an ensemble, with the recipe fast.

python scripts/benchmark_options.py DATA --ood SET [--views N] [--second resnet18.a1_in1k]
"""

import argparse
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from common import by_class, print_header, print_row, write_labels

import ltood
from ltood.data.labelled import Example, read_labelled

PRIORS = ("uniform", "estimate", "online")


def priors_and_sets(models: list[ltood.Model], data: Path, folder: Path) -> None:
    whole = read_labelled(data.resolve() / "test")
    names = sorted({example.label for example in whole})
    skewed: list[Example] = []
    for number, name in enumerate(names):
        skewed += [example for example in whole if example.label == name][: 1 if number % 4 else 25]
    print_header("accuracy", *PRIORS)
    for title, examples in (("skewed", skewed), ("whole", whole)):
        labels = write_labels(folder / "test.csv", examples)  # evaluation shuffles them
        print_row([title, *(mean(one.evaluate(labels, keep=1, prior=p).accuracy for one in models) for p in PRIORS)])
    sets = [model.evaluate(data / "test", keep=1, coverage=0.9) for model in models]
    print_header("--coverage 0.9", "coverage", "labels")
    print_row(["all", mean(one.coverage for one in sets), f"{mean(one.set_size for one in sets):.2f}"])
    for name in sets[0].groups:
        if groups := [group for one in sets if (group := one.groups[name])]:
            print_row([name, mean(g.coverage for g in groups), f"{mean(g.set_size for g in groups):.2f}"])


def mean(values: Iterable[float | None]) -> float:
    return float(np.array(list(values), float).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ood", required=True, help="the name of a set in DATA/ood")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--views", type=int, metavar="N", help="try test-time views on N test images of each class")
    parser.add_argument("--second", help="a second backbone, for an ensemble")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), args.data
        models = [
            ltood.train(data / "train", folder / str(seed), recipe="fast", seed=seed) for seed in range(args.seeds)
        ]
        priors_and_sets(models, data, folder)
        classes = by_class(data / "test", np.random.default_rng(0))
        if args.views:
            sample = [example for examples in classes.values() for example in examples[: args.views]]
            print_header("views", f"accuracy on {len(sample)} images", "images/s")
            for views in (1, 2, 14):
                start = time.perf_counter()
                results = models[0].score([example.path for example in sample], keep=1, views=views)
                rate = f"{len(sample) / (time.perf_counter() - start):.1f}"
                print_row([views, mean(one.label == truth.label for one, truth in zip(results, sample)), rate])
        if args.second:
            second = ltood.train(data / "train", folder / "second", recipe="fast", settings={"backbone": args.second})
            # Half of the test images calibrate the ensemble; the other half measure all three models.
            val, test = (
                write_labels(
                    folder / f"{half}.csv", (one for examples in classes.values() for one in examples[half::2])
                )
                for half in (0, 1)
            )
            both = ltood.ensemble([folder / "0", folder / "second"], folder / "both", val=val)
            print_header("model", "balanced", "AUROC", "images/s")
            for title, model in (("first", models[0]), (args.second, second), ("ensemble", both)):
                result, start = model.evaluate(test, data / "ood" / args.ood), time.perf_counter()
                model.score(paths := [examples[0].path for examples in classes.values()] * 2)
                rate = f"{len(paths) / (time.perf_counter() - start):.0f}"
                print_row([title, result.balanced_accuracy, result.ood[args.ood].auroc, rate])


if __name__ == "__main__":
    main()
