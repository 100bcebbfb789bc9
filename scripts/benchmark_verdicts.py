"""The figures in docs/verdicts.md: --max-error, --pass, --taxonomy, --only, --group-by, counts, discover, heat maps.

    python scripts/benchmark_verdicts.py DATA MODEL [--pass CLASS] [--backgrounds DIR...]

DATA holds test/ and ood/. With a taxonomy.csv or a test.csv with groups, those options are measured too.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from common import print_header, print_row
from PIL import Image

import ltood
from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled
from ltood.inference.evaluation import EXCLUDED
from ltood.inference.heat import HeatMaps
from ltood.inference.model import Model
from ltood.inference.scoring import Scoring
from ltood.inference.verdicts import Options, Result

PASTED, SIDE = 100, 224


def scored(model: Model, paths: list[str], options: Options) -> list[Result]:
    return list(Scoring(model, options, cached=True).run(paths))


def error_rates(model: Model, truths: dict[str, str]) -> None:
    print_header("--max-error", "true rate", "unmarked", "best in hindsight", "ratio")
    sizes = Counter(truths.values())
    for rate in (0.05, 0.1):
        results = [one for one in scored(model, list(truths), Options(max_error=rate)) if one.status == "known"]
        results.sort(key=lambda one: -(one.confidence or 0))
        weights = np.array([1 / sizes[truths[str(one.path)]] for one in results]) / len(sizes)
        wrong = np.array([one.label != truths[str(one.path)] for one in results])
        unmarked = weights * [not one.review for one in results]
        best = np.cumsum(weights)[np.cumsum(weights * wrong) <= rate * np.cumsum(weights)].max(initial=0)
        print_row([str(rate), unmarked @ wrong / unmarked.sum(), unmarked.sum(), best, unmarked.sum() / best])


def half_of_the_classes(model: Model, truths: dict[str, str], test: Path) -> None:
    print_header("--only", "allowed: accepted and right", "with --only", "rejected", "with --only", "others unknown")
    for seed in range(3):
        only = np.random.default_rng(seed).permutation(model.classes)[: len(model.classes) // 2].tolist()
        paths = [path for path, label in truths.items() if label in only]
        runs = [scored(model, paths, options) for options in (Options(), Options(only=only))]
        right = [np.mean([one.label == truths[str(one.path)] for one in run]) for run in runs]
        rejected = [np.mean([one.status == "unknown" for one in run]) for run in runs]
        print_row([f"draw {seed}", *right, *rejected, model.evaluate(test, only=only).ood[EXCLUDED].caught])


def counts(model: Model, truths: dict[str, str], new: list[str]) -> None:
    """On a skewed draw of the test images, alone and with the unknown ones."""
    print_header("counts", "intervals that hold the truth", "mean width, images", "classes called unfamiliar")
    rng = np.random.default_rng(0)
    shares = dict(zip(model.classes, rng.uniform(0.3, 1, len(model.classes)) ** 2))
    paths = [path for path, label in truths.items() if rng.random() < shares[label]]
    for name, extra in (("known images", []), ("with unknown ones", new)):
        scoring = Scoring(model, Options(prior="estimate"), cached=True)
        true = Counter(truths.get(str(one.path)) for one in scoring.run(paths + extra) if one.status == "known")
        found = scoring.decider.counts()
        held = np.mean([count.low <= true[label] <= count.high for label, count in found.items()])
        width = np.mean([count.high - count.low for count in found.values()])
        print_row([name, held, f"{width:.1f}", sum(count.unfamiliar for count in found.values())])


def names(model: Model, data: Path) -> None:
    print_header("--taxonomy", "named", "right")
    found = model.evaluate(data / "test", taxonomy=data / "taxonomy.csv").names["known"]
    print_row(["known images", found.named, found.right])
    new = {one.path: one.label for folder in (data / "ood").iterdir() for one in read_labelled(folder)}
    scoring = Scoring(model, Options(taxonomy=data / "taxonomy.csv"), cached=True)
    rejected, taxonomy = [one for one in scoring.run(new) if one.status == "unknown"], scoring.decider.taxonomy
    assert taxonomy
    right = [one.name == taxonomy.name_at(new[str(one.path)], one.rank) for one in rejected if one.rank]
    print_row(["rejected images of new classes", len(right) / len(rejected), np.mean(right)])


def groups(model: Model, table: Path) -> None:
    print_header("--group-by", "accuracy", "balanced", "rejected, mean over classes", "groups rejected")
    for rule in (None, "column"):
        found = model.evaluate(table, group_by=rule)
        whole = found.group_verdicts and found.group_verdicts.rejected
        print_row([rule or "-", found.accuracy, found.balanced_accuracy, found.rejected, whole or "-"])


def discovery(model: Model, truths: dict[str, str], new: list[str]) -> None:
    """A group counts as new if most of its images are."""
    print_header(
        "discover", "new groups", "groups of known classes", "new images in new groups", "from inside the gate"
    )
    found = ltood.discover(model, [*truths, *new])
    rejected = {one.path for one in scored(model, new, Options()) if one.status == "unknown"}
    kinds = [strangers for one in found.groups if 2 * len(strangers := set(one.paths) - set(truths)) > len(one.paths)]
    grouped = set[str]().union(*kinds)
    shares = len(grouped) / len(new), len(grouped - rejected) / len(new)
    print_row(["test and unknown images", len(kinds), len(found.groups) - len(kinds), *shares])


def heat_maps(model: Model, objects: list[str], backgrounds: list[str]) -> None:
    """Each test image is shrunk to half the side and pasted at random on a background."""
    rng, maps, outcomes = np.random.default_rng(0), HeatMaps(model), []
    for path, background in zip(rng.choice(objects, PASTED, replace=False), rng.choice(backgrounds, PASTED)):
        scene, thing = Image.open(background).convert("RGB").resize((SIDE, SIDE)), Image.open(path)
        thing.thumbnail((SIDE // 2, SIDE // 2))
        left, top = (int(rng.integers(SIDE - side + 1)) for side in thing.size)
        scene.paste(thing, (left, top))
        given, true = model.score(scene, keep=1)[0].label, Path(path).parent.name
        peaks = {label: divmod(int(maps.of(scene, label).argmax()), SIDE) for label in {given, true}}
        on_it = {label: 0 <= x - left < thing.width and 0 <= y - top < thing.height for label, (y, x) in peaks.items()}
        outcomes.append((given == true, on_it[given], on_it[true], thing.width * thing.height / SIDE**2))
    table = np.array(outcomes)
    print_header("heat map", "labelled rightly", "peak on the object", "for the true label", "by chance", "when right")
    print_row([f"{PASTED} scenes", *table.mean(0), table[table[:, 0] > 0, 1].mean()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--pass", dest="passed", help="a class for which to measure the escape rate")
    parser.add_argument("--backgrounds", type=Path, nargs="+", default=[], help="folders to paste test images on")
    args = parser.parse_args()
    model, test = ltood.load(args.model), args.data / "test"
    truths = {one.path: one.label for one in read_labelled(test)}
    error_rates(model, truths)
    if args.passed and (found := model.evaluate(test, max_error=0.05, pass_class=args.passed).review):
        print_header("--pass", "escape", "passes unmarked")
        print_row([args.passed, found.error, found.passed])
    half_of_the_classes(model, truths, test)
    counts(model, truths, new := list(ImageFiles([args.data / "ood"])))
    discovery(model, truths, new)
    for folder in args.backgrounds:
        heat_maps(model, list(truths), list(ImageFiles([folder])))
    if (args.data / "taxonomy.csv").exists():
        names(model, args.data)
    if (args.data / "test.csv").exists():
        groups(model, args.data / "test.csv")


if __name__ == "__main__":
    main()
