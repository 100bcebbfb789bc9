"""Accuracy, detection and the gate, on folders that hold train/, test/ and ood/<set>/.

    python scripts/benchmark.py DATA... --peer
    python scripts/benchmark.py DATA --variant contrastive=none --variant score=knn

Cells are means over the seeds, in percent. Variants that differ only after stage 1 share it.
"""

import argparse
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import parse_variant, print_header, print_row, tune_as_a_cpu_would

import ltood
from ltood.config import GATE_KEYS, STAGE2_KEYS
from ltood.inference.evaluation import Evaluation, held_out_evaluation

COLUMNS = ("printed", "from", "to", "balanced", "from", "to", "few", "ECE", "rejected", "rarest third")


def figures(printed: Evaluation, result: Evaluation) -> list[float | None]:
    few = result.groups["few"]
    gate = [result.rejected, result.rejected_rarest_third]
    detection = [figure for found in result.ood.values() for figure in (found.auroc, found.caught)]
    promise = [printed.balanced_accuracy, *(printed.balanced_accuracy_interval or ())]
    accuracy = [result.balanced_accuracy, *(result.balanced_accuracy_interval or ())]
    return [*promise, *accuracy, few.accuracy if few else None, result.calibration_error, *gate, *detection]


def show_choice(event: ltood.events.Progress | ltood.events.Note) -> None:
    if isinstance(event, ltood.events.Note) and event.text.startswith("On "):
        print(event.text, file=sys.stderr)


def fit(args: argparse.Namespace, data: Path, variant: str, seed: int, folder: Path) -> ltood.Model:
    settings = parse_variant(args.set) | parse_variant(variant)
    late = {key: settings.pop(key) for key in parse_variant(variant) if key in STAGE2_KEYS + GATE_KEYS}
    base = folder / f"{seed}-{abs(hash(str(settings)))}"
    options = {"recipe": args.recipe, "settings": settings, "outliers": args.outliers, "seed": seed}
    model = ltood.train(data / "train", base, resume=True, progress=show_choice, **options)
    if late:
        shutil.rmtree(folder / "changed", ignore_errors=True)
        copy = shutil.copytree(base, folder / "changed")
        for refit, keys in ((ltood.stage2, STAGE2_KEYS), (ltood.index, GATE_KEYS)):
            if changes := {key: value for key, value in late.items() if key in keys}:
                model = refit(copy, settings=changes)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--set", default="", help="KEY=VALUE,... for every variant")
    parser.add_argument("--variant", action="append", help="KEY=VALUE,...")
    parser.add_argument("--outliers", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=float, nargs="+", default=[0.95])
    parser.add_argument("--peer", action="store_true", help="add scikit-learn with pytorch-ood; needs the peer extra")
    parser.add_argument("--cpu-effort", action="store_true", help="on a GPU, let auto tune as it would on a CPU")
    args = parser.parse_args()
    if args.cpu_effort:
        tune_as_a_cpu_would()
    for data in args.data:
        sets = sorted((data / "ood").iterdir())
        print(f"\n{data.name}, {args.recipe}, {args.seeds} seed(s)\n")
        detection = [f"{folder.name} {name}" for folder in sets for name in ("AUROC", "caught")]
        print_header("variant", "keep", *COLUMNS, *detection)
        with tempfile.TemporaryDirectory() as folder:
            for variant in args.variant or [""]:
                rows = defaultdict(list)
                for seed in range(args.seeds):
                    model = fit(args, data, variant, seed, Path(folder))
                    for keep in args.keep:
                        rows[keep].append(
                            figures(held_out_evaluation(model), model.evaluate(data / "test", sets, keep=keep))
                        )
                for keep, values in rows.items():
                    print_row([variant or "default", str(keep), *np.array(values, float).mean(0)])
        if args.peer:
            from peer import run_peer

            for name, (accuracy, aurocs) in run_peer(model, data, sets).items():
                cells = [accuracy if column == "balanced" else "" for column in COLUMNS]
                print_row([name, "", *cells, *(cell for auroc in aurocs for cell in (auroc, ""))])


if __name__ == "__main__":
    main()
