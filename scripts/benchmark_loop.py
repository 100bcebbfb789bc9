"""discover, add, inspect --deep and export, with the recipe fast.

    python scripts/benchmark_loop.py DATA

Each run holds out 8 classes that have at least 35 training images.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
from common import by_class, print_header, print_row, run_ltood, write_labels
from PIL import Image

import ltood
from ltood.data.labelled import Example, read_labelled

HELD_OUT = 8


def discover_and_add(data: Path, seed: int, folder: Path) -> list[float]:
    rng = np.random.default_rng(seed)
    classes, tests = by_class(data / "train", rng), read_labelled(data.resolve() / "test")
    new = rng.choice([name for name, examples in classes.items() if len(examples) >= 35], HELD_OUT, replace=False)
    old = write_labels(folder / "old.csv", (one for name in classes if name not in new for one in classes[name]))
    old_tests = write_labels(folder / "tests.csv", (one for one in tests if one.label not in new))
    model = ltood.train(old, folder / "old", recipe="fast", seed=seed)

    mixed = {one.path: one.label for one in tests if one.label not in new}
    mixed |= {one.path: name for name in new for one in classes[name][:30]}
    found = set()
    for group in ltood.discover(model, list(mixed)).groups:
        label, count = Counter(mixed[path] for path in group.paths).most_common(1)[0]
        if len(group.paths) >= 10 and count >= 0.9 * len(group.paths):
            found.add(label)

    five = write_labels(folder / "new.csv", (one for name in new for one in classes[name][-5:]))
    taken, _ = run_ltood("add", folder / "old", five, "--out", folder / "new", LTOOD_CACHE_MB=0)
    extended, new_tests = ltood.load(folder / "new"), [one for one in tests if one.label in new]
    named = [one.label == truth.label for one, truth in zip(extended.score([one.path for one in new_tests]), new_tests)]
    before, after = (one.evaluate(old_tests).balanced_accuracy for one in (model, extended))
    return [len(found & set(new)) / HELD_OUT, float(np.mean(named)), before, after, taken / 100]


def inspect(data: Path, seed: int, folder: Path) -> list[float]:
    rng, examples = np.random.default_rng(seed), read_labelled(data.resolve() / "train")
    names, rows = sorted({one.label for one in examples}), rng.permutation(len(examples))
    swapped, copies = set(), set()
    for row in rows[: round(0.03 * len(examples))]:
        examples[row] = examples[row]._replace(
            label=rng.choice([name for name in names if name != examples[row].label])
        )
        swapped.add(examples[row].path)
    for row in rows[-20:]:
        image, scale = Image.open(examples[row].path), rng.uniform(0.5, 1.5)
        image.resize((round(scale * image.width), round(scale * image.height))).save(copy := str(folder / f"{row}.jpg"))
        copies.add(copy)
        examples.append(Example(examples[row].label, copy))
    suspects = ltood.inspect(write_labels(folder / "planted.csv", examples), deep=True).suspects
    assert suspects
    labels, pairs = {one.path for one in suspects.wrong_labels}, suspects.duplicates
    right, paired = len(labels & swapped), len(copies & {path for pair in pairs for path in pair})
    # A data set has duplicates of its own. Precision is given with them counted as false, and without them.
    clean = ltood.inspect(data / "train", deep=True).suspects
    assert clean
    precisions = (paired / max(1, len(pairs) - own) for own in (0, len(clean.duplicates)))
    return [right / len(swapped), right / max(1, len(labels)), paired / len(copies), *precisions]


def prepare(path: str, size: int) -> np.ndarray:
    """The 'pad' rule as docs/onnx.md gives it, with nothing from ltood."""
    image = Image.open(path).convert("RGB")
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    small = np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))
    edges = np.sort(np.vstack([small[0], small[-1], small[:, 0], small[:, -1]]), axis=0)
    quarter = len(edges) // 4
    square = np.full((size, size, 3), edges[quarter:-quarter].mean(0).round(), np.uint8)
    square[(size - height) // 2 :, (size - width) // 2 :][:height, :width] = small
    return square


def onnx_agreement(data: Path, folder: Path) -> float:
    model = ltood.train(data / "train", folder / "model", recipe="fast")
    ltood.export_onnx(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    about, same = session.get_modelmeta().custom_metadata_map, []
    for result in model.score(data / "test"):
        chances, _, known = session.run(None, {"images": prepare(str(result.path), int(about["image_size"]))[None]})
        same.append(result.label == (json.loads(about["classes"])[chances.argmax()] if known[0] else None))
    return float(np.mean(same))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    rows = []
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(discover_and_add(args.data, seed, Path(folder)) + inspect(args.data, seed, Path(folder)))
    adding = ("added: accepted and named", "old classes before", "after", "seconds")
    print_header(
        "classes discovered", *adding, "swaps found", "precision", "copies found", "precision", "among new pairs"
    )
    print_row(list(np.mean(rows, 0)))
    with tempfile.TemporaryDirectory() as folder:
        print(f"\nONNX Runtime gives the same label and verdict on {onnx_agreement(args.data, Path(folder)):.1%}.")


if __name__ == "__main__":
    main()
