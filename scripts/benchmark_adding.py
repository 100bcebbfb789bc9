"""Adding a class from five images, to a frozen and to a tuned model; and junk at their gates.

    python scripts/benchmark_adding.py DATA...

Each run leaves one class out of the training. Accuracy counts every test image, accepted or not.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import by_class, print_header, print_row, tune_as_a_cpu_would, write_labels

import ltood


def junk(rng: np.random.Generator) -> list[np.ndarray]:
    """Flat colours, noise, and ramps."""
    flat = [np.full((96, 96, 3), colour) for colour in rng.integers(256, size=(20, 3))]
    ramps = [np.linspace(first[0], last[0], 96) for first, last in zip(flat, flat[::-1])]
    return [image.astype(np.uint8) for image in (*flat, *rng.integers(256, size=(20, 96, 96, 3)), *ramps)]


def measure(data: Path, recipe: str, seed: int, folder: Path) -> list[float]:
    rng = np.random.default_rng(seed)
    classes, tests = by_class(data / "train", rng), by_class(data / "test", rng)
    new = sorted(classes, key=lambda name: -len(classes[name]))[2 + 2 * seed]
    five = write_labels(folder / "five.csv", classes.pop(new)[:5])
    old = write_labels(folder / "old.csv", sorted(one for examples in classes.values() for one in examples))
    model = ltood.train(old, folder / "old", recipe=recipe, seed=seed)
    extended = ltood.add(model, five, folder / "new")

    def accuracy(judge: ltood.Model, name: str) -> float:
        return float(np.mean([one.label == name for one in judge.score([one.path for one in tests[name]], keep=1)]))

    before, after = (np.mean([accuracy(one, name) for name in tests if name != new]) for one in (model, extended))
    caught = np.mean([one.status == "unknown" for one in model.score(junk(rng))])
    return [float(before), float(after), accuracy(extended, new), float(caught)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--recipes", nargs="+", default=["fast", "auto"])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    tune_as_a_cpu_would()
    print_header("data", "recipe", "old classes before", "after", "new class", "junk caught")
    for data in args.data:
        for recipe in args.recipes:
            rows = []
            for seed in range(args.runs):
                with tempfile.TemporaryDirectory() as folder:
                    rows.append(measure(data, recipe, seed, Path(folder)))
            print_row([data.name, recipe, *np.mean(rows, 0)])


if __name__ == "__main__":
    main()
