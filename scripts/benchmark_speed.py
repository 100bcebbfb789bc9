"""ltood beside a baseline, in the same run. For a GPU, see benchmark_gpu.py.

    python scripts/benchmark_speed.py DATA [--only cpu score decode start train commands]

DATA holds train/ and test/, and optionally photos/, large ones for the decode rows.
The part `cpu` needs the peer extra. It times scoring against OpenVINO and timm, and where the CPU has AVX-512, again
with AVX2 alone. Its models train on a few images, so by itself it is quick.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import openvino_baseline
import timm_baseline
import torch
from common import by_class, print_header, print_row, run_ltood, seconds, write_labels
from PIL import Image

import ltood
from ltood.data.files import ImageFiles
from ltood.data.images import read_image
from ltood.data.resizing import to_square
from ltood.system.device import Hardware

AVX2_ALONE = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def compare(work: str, baseline: float, ours: float, unit: str = "s") -> None:
    print_row([work, f"{baseline:.3g} {unit}", f"{ours:.3g} {unit}", f"{baseline / ours:.1f}x"])


def best(work: Callable[[], object], repeats: int = 3) -> float:
    return min(seconds(work) for _ in range(repeats))


def python(*words: object) -> None:
    subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def photos(sources: Iterable[str], folder: Path, grain: int) -> list[str]:
    """The sources as 12-megapixel JPEGs. Grain makes an enlarged image weigh what a camera's file does."""
    noise, paths = np.random.default_rng(0).integers(-grain, grain + 1, (3000, 4000, 1), np.int16), []
    for number, path in enumerate(sources):
        pixels = np.asarray(read_image(path).image.resize((4000, 3000))) + noise
        paths.append(str(folder / f"photo-{number}.jpg"))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(paths[-1], quality=90)
    return paths


def grainy_photos(data: Path, folder: Path) -> list[str]:
    return photos(islice(ImageFiles([data / "test"]), 4), folder, grain=6)


def cpu(data: Path, folder: Path) -> None:
    classes = sorted(by_class(data / "train", np.random.default_rng(0)).values(), key=len)[-8:]
    few = write_labels(folder / "few.csv", [example for examples in classes for example in examples[:8]])
    brief = {"image_size": 112, "tuned_blocks": 9, "tuning_steps": 1, "flip": False, "turn": False}
    for recipe, settings in (("fast", {}), ("auto", brief)):
        ltood.train(few, folder / recipe, recipe=recipe, settings=settings | {"steps": 20}, device="cpu")
    files = list(ImageFiles([data / "test"]))
    paths = files[:: max(1, len(files) // 64)][:64]
    wider = torch.backends.cpu.get_cpu_capability() == "AVX512"
    for limits in ({}, AVX2_ALONE)[: 1 + wider]:  # each in a new process, since libraries read these as they load
        with (
            patch.dict(os.environ, limits, CUDA_VISIBLE_DEVICES=""),
            ProcessPoolExecutor(1, get_context("spawn")) as process,
        ):
            process.submit(score_on_cpu, folder, paths, with_openvino=not limits).result()
    cold_start(folder / "fast", paths[0])


def score_on_cpu(folder: Path, paths: list[str], with_openvino: bool) -> None:
    network, models = timm_baseline.create(100), {name: ltood.load(folder / name) for name in ("fast", "auto")}
    runs: dict[str, Callable[[list[str]], object]] = {name: model.score for name, model in models.items()}
    runs |= {f"timm {workers}": partial(timm_baseline.classify, network, workers=workers) for workers in (0, 1)}
    if with_openvino:
        compiled = openvino_baseline.export(network, torch.get_num_threads())
        runs["openvino"] = partial(openvino_baseline.classify, compiled)
    for run in runs.values():
        run(paths[:8])
    # In turns, so that a busy moment does not fall on one of them alone.
    rounds = [{name: seconds(partial(run, paths)) for name, run in runs.items()} for _ in range(2)]
    taken = {name: 1000 * min(one[name] for one in rounds) / len(paths) for name in runs}
    bf16 = Hardware(torch.device("cpu")).dtype == torch.bfloat16
    where = f"{torch.backends.cpu.get_cpu_capability()} {'with' if bf16 else 'without'} bf16"
    if with_openvino:
        work = f"{where}: fast, against OpenVINO in {openvino_baseline.precision(compiled)}"
        compare(work, taken["openvino"], taken["fast"], "ms")
    for name, model in models.items():
        work = f"{where}: {name} at {model.predictors[0].config.image_size} px, against the timm loop at 224 px"
        compare(work, min(taken["timm 0"], taken["timm 1"]), taken[name], "ms")


def score(data: Path, folder: Path) -> None:
    model, network = ltood.load(folder / "model"), timm_baseline.create(100)
    small, large = list(ImageFiles([data / "test"]))[:128], grainy_photos(data, folder) * 8
    for name, paths in (("test images", small), ("12-megapixel JPEGs", large)):
        baseline = min(seconds(partial(timm_baseline.classify, network, paths, workers)) for workers in (0, 1))
        ours = best(partial(model.score, paths), 2)
        compare(f"score {name}, per image", 1000 * baseline / len(paths), 1000 * ours / len(paths), "ms")


def decode(data: Path, folder: Path) -> None:
    compare_decoding("enlarged, with grain", grainy_photos(data, folder))
    if (data / "photos").is_dir():
        compare_decoding("real photos", photos(ImageFiles([data / "photos"]), folder, grain=0))


def compare_decoding(kind: str, paths: list[str]) -> None:
    baseline = best(lambda: [Image.open(path).convert("RGB").resize((224, 224)) for path in paths])
    ours = best(lambda: [to_square(read_image(path, 224).image, 224, "pad") for path in paths])
    work = f"decode 12-megapixel JPEGs of {np.mean([os.path.getsize(path) for path in paths]) / 1e6:.1f} MB, {kind}"
    compare(work, 1000 * baseline / len(paths), 1000 * ours / len(paths), "ms")


def start(data: Path, folder: Path) -> None:
    torch_import, image = best(lambda: python("-c", "import torch")), next(iter(ImageFiles([data / "test"])))
    compare("--help, against import torch", torch_import, best(lambda: run_ltood("--help")))
    compare("a usage error, against import torch", torch_import, best(lambda: run_ltood("score", status=2)))
    cold_start(folder / "model", image)


def cold_start(model: Path, image: str) -> None:
    baseline = best(lambda: python(timm_baseline.__file__, image))
    compare("one image from a cold start", baseline, best(lambda: run_ltood("score", model, image)))


def train(data: Path, folder: Path) -> None:
    command = ("train", data / "train", "--out", folder / "again", "--recipe", "fast", "--overwrite")
    first, memory = run_ltood(*command, LTOOD_CACHE_DIR=folder / "cache")
    again, _ = run_ltood(*command, "--set", "loss=focal", LTOOD_CACHE_DIR=folder / "cache")
    trunk, paths = ltood.load(folder / "again").predictors[0].trunk, list(ImageFiles([data / "train"]))
    sample = paths[:: max(1, len(paths) // 1000)]
    one_pass = seconds(lambda: list(trunk.encode(sample))) * len(paths) / len(sample)
    compare(f"first train, in {memory:.0f} MB, against one backbone pass", one_pass, first)
    compare("train again, against the first run", first, again)
    varied = "classifier=auxiliary,crt,ncm,knn,tau-norm,lws"
    six, _ = run_ltood(
        "compare", data / "train", "--recipe", "fast", "--vary", varied, LTOOD_CACHE_DIR=folder / "cache"
    )
    compare("compare six classifiers, against train again", again, six)


def commands(data: Path, folder: Path) -> None:
    model, image = folder / "model", next(iter(ImageFiles([data / "test"])))
    for words in (
        ("demo", "--out", folder / "demo"),
        ("inspect", data / "train"),
        ("inspect", data / "train", "--deep"),
        ("eval", model, data / "test"),
        ("report", model, "--html", folder / "report.html"),
        ("explain", model, image),
        ("discover", model, data / "ood"),
        ("export", model, "--out", folder / "model.onnx"),
        ("stage2", model),
        ("index", model),
        ("calibrate", model, data / "test"),
        ("ensemble", model, model, "--out", folder / "ensemble"),
    ):
        taken, memory = run_ltood(*words)
        print_row([words[0] + " --deep" * ("--deep" in words), "", f"{taken:.1f} s", f"{memory:.0f} MB"])


PARTS = {part.__name__: part for part in (cpu, score, decode, start, train, commands)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if args.only != ["cpu"]:
            ltood.train(args.data / "train", Path(name, "model"), recipe="fast")
        print_header("work", "baseline", "ltood", "gain")
        for part in args.only:
            PARTS[part](args.data, Path(name))


if __name__ == "__main__":
    main()
