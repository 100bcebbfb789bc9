"""Write the published CIFAR-10-LT or CIFAR-100-LT split in the benchmarks' layout. Needs a network.

    python scripts/prepare_cifar_lt.py cifar10-lt --classes 10 --imbalance 100

The other CIFAR's test images become the unknown set. CIFAR: Krizhevsky, 2009.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any


def class_sizes(classes: int, imbalance: int) -> list[int]:
    """n_c = floor(n_max / imbalance^(c / (C - 1)))."""
    return [int(50_000 / classes * (1 / imbalance) ** (label / (classes - 1))) for label in range(classes)]


def write(dataset: Any, folder: Path, sizes: list[int] | None = None) -> None:
    """Each class keeps its first images, in the order of the original file."""
    written: Counter[int] = Counter()
    for number, (image, label) in enumerate(dataset):
        if sizes is None or written[label] < sizes[label]:
            written[label] += 1
            (folder / dataset.classes[label]).mkdir(parents=True, exist_ok=True)
            image.save(folder / dataset.classes[label] / f"{number:05}.png")


def main() -> None:
    from torchvision.datasets import CIFAR10, CIFAR100

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--classes", type=int, choices=[10, 100], default=10)
    parser.add_argument("--imbalance", type=int, choices=[10, 50, 100], default=100)
    args = parser.parse_args()
    if (args.out / "train").exists():
        parser.error(f"{args.out} holds a split already; choose another folder")
    own, other = (CIFAR10, CIFAR100) if args.classes == 10 else (CIFAR100, CIFAR10)
    downloads = args.out / ".downloads"
    write(own(downloads, train=True, download=True), args.out / "train", class_sizes(args.classes, args.imbalance))
    write(own(downloads, train=False, download=True), args.out / "test")
    write(other(downloads, train=False, download=True), args.out / "ood" / other.__name__.lower())


if __name__ == "__main__":
    main()
