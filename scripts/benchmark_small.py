"""The gate on small data sets cut from benchmarks: 3 to 6 classes, the rarest with 5 to 11 images.

python scripts/benchmark_small.py DATA...
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import by_class, print_header, print_row, write_labels

import ltood

LARGEST = 150


def measure(data: Path, cut: int, folder: Path) -> list[float]:
    """Known images rejected, unknown ones caught, and those caught by a threshold set on the test images."""
    rng = np.random.default_rng(cut)
    pool, tests = by_class(data / "train", rng), by_class(data / "test", rng)
    train, test = [], []
    for size in np.geomspace(LARGEST, rng.integers(5, 12), rng.integers(3, 7)).round().astype(int):
        enough = min(size, max(map(len, pool.values())))
        name = str(rng.choice([name for name, examples in pool.items() if len(examples) >= enough]))
        train += sorted(pool.pop(name))[:size]  # in file order, so that series stay whole
        test += tests[name]
    model = ltood.train(write_labels(folder / "train.csv", train), folder / "model", recipe="fast", seed=cut)
    result = model.evaluate(write_labels(folder / "test.csv", test), sorted((data / "ood").iterdir())[0])
    (found,) = result.ood.values()
    return [result.rejected, found.caught, 1 - found.fpr95_unknown_accepted]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--cuts", type=int, default=20)
    args = parser.parse_args()
    print_header("cut", "rejected", "caught", "caught in hindsight")
    rows = []
    for cut in range(args.cuts):
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(data := args.data[cut % len(args.data)], cut, Path(folder)))
        print_row([f"{cut}, {data.name}", *rows[-1]])
    print_row(["mean", *np.mean(rows, 0)])


if __name__ == "__main__":
    main()
