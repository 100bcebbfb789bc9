"""Try settings on a training folder alone, so that defaults are never chosen on test images.

Each split holds out a fifth of the classes, neighbours by name, as unknowns, and a quarter of each other class.

    python scripts/validate.py DATA/train "" loss=ce steps=600,feature_noise=0.5
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from common import by_class, parse_variant, print_header, print_row, write_labels

import ltood
from ltood.inference.evaluation import UNSEEN


def cut(data: Path, split: int, folder: Path) -> tuple[Path, Path]:
    classes = by_class(data, np.random.default_rng(split))
    unknown = np.array_split(list(classes), 5)[split % 5]
    train, test = [], []
    for name, examples in classes.items():
        held = min(len(examples), 4000 // len(classes)) if name in unknown else min(max(1, len(examples) // 4), 200)
        test += examples[:held]
        train += [] if name in unknown else examples[held:]
    return write_labels(folder / "train.csv", train), write_labels(folder / "test.csv", test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("variants", nargs="*", default=[""])
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--outliers", type=Path)
    parser.add_argument("--ood", type=Path, nargs="*", default=[], help="further unknown images, not from a test set")
    parser.add_argument("--splits", type=int, nargs="+", default=range(5))
    args = parser.parse_args()
    print_header("variant", "balanced", "rejected", "rarest third", "caught", "AUROC", *map(str, args.ood))
    for variant in args.variants:
        rows = []
        for split in args.splits:
            with tempfile.TemporaryDirectory() as folder:
                train, test = cut(args.data, split, Path(folder))
                settings, out = parse_variant(variant), Path(folder, "model")
                model = ltood.train(
                    train, out, recipe=args.recipe, settings=settings, outliers=args.outliers, seed=split
                )
                result = model.evaluate(test, args.ood)
            unseen = result.ood.pop(UNSEEN)
            gate = [result.rejected, result.rejected_rarest_third, unseen.caught, unseen.auroc]
            rows.append([result.balanced_accuracy, *gate, *(other.auroc for other in result.ood.values())])
        print_row([variant or "default", *np.array(rows, float).mean(0)])


if __name__ == "__main__":
    main()
