"""Every figure in the docs that comes from a GPU, unattended, in pieces of under ten minutes on an H200.

    python scripts/benchmark_gpu.py ROOT [PIECE...] [--rehearse]

ROOT holds the seven data sets of docs/results.md. A piece is a list of the other scripts' commands, which share the
card; a piece of one command has it alone.
--rehearse runs one command of each piece with a tiny network, to try it on a CPU.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SETS = ("cifar10-lt", "plankton", "caltech-lt", "signs", "fish", "blood", "grocery")
ONE = "benchmark.py --seeds 1"
CIFAR = f"{ONE} cifar10-lt --outliers cifar10-lt/outliers"
PASCL = f"{CIFAR} --recipe pascl"
PIECES = {
    "speed": ["benchmark_gpu_speed.py caltech-lt"],
    "epoch": ["benchmark_gpu_speed.py cifar10-lt --only pascl"],
    "pascl": [f"{PASCL} --variant= --variant classifier=main"],
    "fast": [*(f"benchmark.py {name}" for name in SETS), "benchmark_small.py blood fish caltech-lt"],
    "cpu-auto": [
        *(f"{ONE} {name} --recipe auto --cpu-effort" for name in SETS),
        *(f"{ONE} {name} --recipe auto --cpu-effort --outliers cifar10-lt/outliers" for name in ("plankton", "signs")),
        *(f"benchmark_adding.py {name}" for name in ("blood", "fish")),
        *(f"benchmark_tuning_peer.py {name} 600" for name in ("signs", "blood", "grocery")),
    ],
    "auto": [f"{ONE} {name} --recipe auto" for name in SETS],
    "recipes": [
        *(f"{ONE} {name} --recipe {recipe}" for recipe in ("finetune", "partial") for name in SETS[:3]),
        *(f"{ONE} {name} --recipe scratch" for name in SETS[:3]),
    ],
    "augment": [
        f"{ONE} cifar10-lt --recipe scratch --set epochs=30 --variant {variant}"
        for variant in (
            "augment=none",
            "augment=curriculum",
            "augment=cmo",
            "augment=ofa",
            "augment=rsg",
            "average=0.999",
        )
    ],
}
TINY = "--set backbone=test_resnet,weights=random,small_stem=false,image_size=16,epochs=1,holdout=0.2"
AT_ONCE = 8


def run(command: str, root: Path, threads: int) -> bool:
    script, *words = command.split()
    start, variables = time.perf_counter(), os.environ | {"OMP_NUM_THREADS": str(threads)}
    done = subprocess.run(
        [sys.executable, Path(__file__).resolve().with_name(script), *words],
        cwd=root,
        env=variables,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    print(f"\n$ {command}  # {time.perf_counter() - start:.0f} s\n{done.stdout}", flush=True)
    return done.returncode == 0


def rehearsal(commands: list[str]) -> list[str]:
    return [f"{commands[0]} {'--rehearse' if 'speed' in commands[0] else TINY}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("pieces", nargs="*", help=", ".join(PIECES))
    parser.add_argument("--rehearse", action="store_true")
    args, passed = parser.parse_args(), list[bool]()
    for piece in args.pieces or PIECES:
        commands = rehearsal(PIECES[piece]) if args.rehearse else PIECES[piece]
        workers = min(AT_ONCE, len(commands))
        threads = max(1, (os.cpu_count() or 1) // workers)
        with ThreadPoolExecutor(workers) as pool:
            passed += pool.map(run, commands, [args.root] * len(commands), [threads] * len(commands))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
