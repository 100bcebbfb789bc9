"""ltood on a GPU beside plain timm loops. Run it alone on the card.

    python scripts/benchmark_gpu_speed.py DATA [--only score finetune small_card faiss pascl] [--rehearse]

DATA holds train/ and test/, and outliers/ for pascl. --rehearse makes every part tiny, to try the script on a CPU.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import timm_baseline
import torch
from benchmark_speed import best, compare, grainy_photos
from common import print_header, print_row, seconds, write_labels

import ltood
from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled
from ltood.gate.search import FaissSearch, faiss_has_gpu
from ltood.system.cores import usable_cores

CORES = usable_cores()
SMALL_CARD = 3.3 * 2**30  # what is left of 4 GB beside CUDA's own needs


def score(args: argparse.Namespace, folder: Path) -> None:
    model, network = ltood.train(args.train, folder / "fast", recipe="fast"), timm_baseline.create(100)
    small, large = list(ImageFiles([args.data / "test"])), grainy_photos(args.data, folder)
    for name, paths in (("test images", small * 8), ("12-megapixel JPEGs", large * 256)):
        paths = paths[:4] if args.rehearse else paths
        loops = (partial(timm_baseline.classify, network, paths, workers) for workers in (CORES // 2, CORES))
        baseline, ours = min(map(seconds, loops)), best(partial(model.score, paths), 2)
        compare(f"score {name}, per image", 1000 * baseline / len(paths), 1000 * ours / len(paths), "ms")
    calls = (partial(timm_baseline.classify, network, small[:1], 0), partial(model.score, small[:1]))
    baseline, ours = (1000 * best(call, 2 if args.rehearse else 30) for call in calls)
    compare("score one image, once loaded", baseline, ours, "ms")


def finetune(args: argparse.Namespace, folder: Path) -> None:
    examples, epochs, batch = read_labelled(args.train), *((1, 4) if args.rehearse else (20, 96))
    labels = np.unique([one.label for one in examples], return_inverse=True)[1].tolist()
    baseline = seconds(lambda: timm_baseline.finetune([one.path for one in examples], labels, epochs, batch, CORES))
    settings = {"epochs": epochs, "batch_size": batch}
    ours = seconds(lambda: ltood.train(args.train, folder / "tuned", recipe="finetune", settings=settings))
    compare(f"finetune for {epochs} epochs, end to end", baseline, ours)


def small_card(args: argparse.Namespace, folder: Path) -> None:
    """`finetune` with outliers, as on a card of 4 GB that has no bf16."""
    if not torch.cuda.is_available():
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.set_per_process_memory_fraction(min(1.0, SMALL_CARD / torch.cuda.mem_get_info()[1]))
    options = {"recipe": "finetune", "settings": {"steps": 100}, "outliers": args.data / "ood"}
    with mock.patch("torch.cuda.is_bf16_supported", lambda **_: False):
        accuracy = ltood.train(args.train, folder / "small", **options).evaluate(args.data / "test").balanced_accuracy
    peak = f"{torch.cuda.max_memory_reserved() / 2**30:.1f} GiB"
    torch.cuda.set_per_process_memory_fraction(1.0)
    usual = ltood.train(args.train, folder / "large", **options).evaluate(args.data / "test").balanced_accuracy
    print_row(["finetune for 100 steps: accuracy in bf16, and in fp16 on 4 GB", usual, accuracy, peak])


def pascl(args: argparse.Namespace, folder: Path) -> None:
    stamps: list[float] = []

    def stamp(event: ltood.events.Progress | ltood.events.Note) -> None:
        if isinstance(event, ltood.events.Progress) and event.task == "Stage 1":
            stamps.append(time.perf_counter())

    settings = {"epochs": 20, "aux_epochs": 1}
    ltood.train(
        args.train, folder / "pascl", recipe="pascl", settings=settings, outliers=args.data / "outliers", progress=stamp
    )
    print_row(["an epoch of pascl", "", f"{(stamps[-2] - stamps[len(stamps) // 2]) / 10:.2f} s", ""])


def faiss(args: argparse.Namespace, folder: Path) -> None:
    if not faiss_has_gpu():
        return print_row(["FAISS's index", "", "this FAISS cannot use the GPU", ""])
    points = torch.randn(40_000, 384)
    on_cpu, on_gpu = (partial(FaissSearch.of(points), points[:4096].to(device), 5) for device in ("cpu", "cuda"))
    compare("4,096 searches among 40,000, against the CPU", best(on_cpu), best(on_gpu))


PARTS = {part.__name__: part for part in (score, finetune, small_card, faiss, pascl)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS)[:-1])
    parser.add_argument("--rehearse", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        args.train = args.data / "train"
        if args.rehearse:
            examples = read_labelled(args.train.resolve())
            args.train = write_labels(Path(name, "few.csv"), examples[:8] + examples[-8:])
        print_header("work", "baseline", "ltood", "gain")
        for part in args.only:
            PARTS[part](args, Path(name))


if __name__ == "__main__":
    main()
