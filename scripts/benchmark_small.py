"""The gate on small data sets cut from a benchmark: 3 to 5 classes, the rarest with 8 images.

python scripts/benchmark_small.py DATA --ood SET
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import by_class, print_header, print_row, write_labels

import ltood

SIZES = {3: (150, 50, 8), 4: (150, 60, 25, 8), 5: (150, 70, 40, 20, 8)}
KEEPS = (0.9, 0.95, 0.99)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ood", required=True, help="the name of a set in DATA/ood")
    parser.add_argument("--cuts", type=int, default=9)
    args = parser.parse_args()
    rows = []
    for cut in range(args.cuts):
        rng, sizes = np.random.default_rng(cut), SIZES[3 + cut % 3]
        pool, tests = by_class(args.data / "train", rng), by_class(args.data / "test", rng)
        train, test = [], []
        for size in sizes:
            # The rarest class is cut from a large one, so that its spare images can measure its rejection rate.
            name = rng.choice([name for name, examples in pool.items() if len(examples) >= max(size, 50)])
            examples = pool.pop(name)
            train += examples[:size]
            test += (tests[name] + examples[size:])[:100]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            model = ltood.train(write_labels(folder / "train.csv", train), folder / "model", recipe="fast", seed=cut)
            labels = write_labels(folder / "test.csv", test)
            results = [model.evaluate(labels, args.data / "ood" / args.ood, keep=keep) for keep in KEEPS]
        rows.append([[one.rejected, one.rejected_rarest_third, one.ood[args.ood].caught] for one in results])
    print_header("keep", "rejected", "rarest class", "caught")
    for keep, row in zip(KEEPS, np.array(rows, float).mean(0)):
        print_row([str(keep), *row])


if __name__ == "__main__":
    main()
