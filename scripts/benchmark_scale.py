"""Large generated jobs: 100,000 images in 8,000 classes with a tiny backbone, and a million indexed vectors.

python scripts/benchmark_scale.py [--only images vectors]
"""

import argparse
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
import torch
import torch.nn.functional as F
from common import print_header, print_row, run_ltood
from PIL import Image

from ltood.gate.search import FaissSearch

CLASSES = 8000
TINY = ("--set", "backbone=test_vit", "--set", "weights=random", "--set", "image_size=16")


def long_tail(total: int) -> np.ndarray:
    """The class of each of `total` items: two of each, and the rest by a power law."""
    chances = np.arange(1, CLASSES + 1) ** -0.8
    rest = np.random.default_rng(0).choice(CLASSES, total - 2 * CLASSES, p=chances / chances.sum())
    return np.concatenate([np.arange(CLASSES), np.arange(CLASSES), rest])


def images() -> None:
    rng = np.random.default_rng(0)
    patterns = rng.integers(40, 216, (CLASSES, 16, 16, 3))
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), Path(name, "model")
        for part, labels in (("train", long_tail(100_000)), ("test", np.arange(10_000) % CLASSES)):
            for number, label in enumerate(labels):
                (folder / part / str(label)).mkdir(parents=True, exist_ok=True)
                pixels = (patterns[label] + rng.integers(-40, 40, (16, 16, 3))).astype(np.uint8)
                Image.fromarray(pixels).save(folder / part / str(label) / f"{number}.bmp")
        print_header("command", "seconds", "peak MB")
        for title, words in {
            "train on 100,000": ("train", folder / "train", "--out", model, "--recipe", "fast", *TINY),
            "eval on 100,000": ("eval", model, folder / "train", "--html", folder / "eval.html"),
            "score 10,000": ("score", model, folder / "test", "--out", folder / "small.csv"),
            "score 100,000": ("score", model, folder / "train", "--out", folder / "large.csv"),
            "report on 100,000 rows": ("report", folder / "large.csv", "--html", folder / "scores.html"),
        }.items():
            print_row([title, *map(round, run_ltood(*words, LTOOD_CACHE_DIR=folder / "cache"))])
        print(*(f"{page.name}: {page.stat().st_size / 1e6:.1f} MB" for page in folder.glob("*.html")))


def vectors() -> None:
    """A decision is the kNN score's verdict at a threshold that keeps 95%, as each index would set it."""
    torch.manual_seed(0)
    # Classes overlap within a 48-dimensional subspace, as real features do. The last 500 centres are unknown.
    centres, basis = torch.randn(CLASSES + 500, 48), torch.randn(48, 384) / 48**0.5

    def draw(labels: np.ndarray) -> torch.Tensor:
        latent = centres[labels] + 0.6 * torch.randn(len(labels), 48)
        return F.normalize((latent @ basis).add_(torch.randn(len(labels), 384), alpha=0.3))

    points = draw(long_tail(1_000_000))
    queries = draw(np.concatenate([np.arange(0, CLASSES, 2), CLASSES + np.arange(1000) % 500]))
    start, approximate = time.perf_counter(), FaissSearch.of(points)
    print(f"Built in {time.perf_counter() - start:.0f} s.")
    exact = faiss.IndexFlatL2(384)
    exact.add(points.numpy())
    verdicts, times = [], []
    for search in (FaissSearch(exact), approximate):
        start = time.perf_counter()
        scores = torch.cat([search(chunk, 5)[0][:, -1] for chunk in queries.split(1024)])
        times.append(1000 * (time.perf_counter() - start) / len(queries))
        verdicts.append(scores > scores[: CLASSES // 2].quantile(0.95))
    print_header("exact, ms", "ltood, ms", "gain", "decisions changed")
    changed = f"{(verdicts[0] != verdicts[1]).float().mean():.2%}"
    print_row([f"{times[0]:.2f}", f"{times[1]:.3f}", f"{times[0] / times[1]:.0f}x", changed])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = {"images": images, "vectors": vectors}
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for part in parser.parse_args().only:
        parts[part]()


if __name__ == "__main__":
    main()
