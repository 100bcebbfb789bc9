"""`serve`, `review` and `edit`, each beside its baseline. Linux only.

    python scripts/benchmark_serving.py DATA --only request clients flood review
    python scripts/benchmark_serving.py DATA --only edit reviewer

DATA holds train/ and test/. `flood` and `review` generate their own images, and `review` needs Chromium.
"""

import argparse
import http.client
import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import urlopen

import numpy as np
from common import by_class, print_header, print_row, seconds, write_labels
from PIL import Image

import ltood
from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled
from ltood.workflows.reviewing.review import reviewing

ROWS = ("request", "clients", "flood", "review", "edit", "reviewer")
TINY = {"backbone": "test_vit", "weights": "random", "image_size": 32, "steps": 60, "aux_steps": 5, "neck_width": 32}
DISTINCT = 5000  # pictures in a review; further files repeat them, so that the feature cache shortens the wait
TINY_CLASSES, CLIENTS, LABELLED = 100, 16, 300
# Milliseconds from the start of loading until every picture in view is drawn, and from a key until its effect is.
FIRST_SCREEN = """() => {
  const pictures = [...document.querySelectorAll(".card img")];
  const seen = pictures.filter((one) => one.getBoundingClientRect().top < innerHeight);
  return seen.length && seen.every((one) => one.complete && one.naturalWidth) && performance.now();
}"""
ACTION = """(key) => new Promise((resolve) => {
  const start = performance.now();
  const drawn = () => requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - start)));
  const watcher = new MutationObserver(() => (watcher.disconnect(), drawn()));
  watcher.observe(document.getElementById("grid"), {childList: true});
  document.body.dispatchEvent(new KeyboardEvent("keydown", {key, bubbles: true}));
})"""


@contextmanager
def started(*words: object) -> Iterator[tuple[int, int]]:
    """A server's port and process number."""
    command = [sys.executable, "-m", "ltood", *map(str, words), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as child:
        try:
            ports = (int(found[1]) for line in child.stderr or () if (found := re.search(r"127.0.0.1:(\d+)", line)))
            yield next(ports), child.pid
        finally:
            child.terminate()


def ask(link: http.client.HTTPConnection, body: bytes, headers: dict[str, str] | None = None) -> tuple[int, Any]:
    link.request("POST", "/score", body, headers or {})
    answer = link.getresponse()
    return answer.status, json.loads(answer.read())


def from_clients(port: int, requests: Sequence[tuple[bytes, dict[str, str]]]) -> list[tuple[int, Any]]:
    """Each client sends the next request as soon as it has an answer."""
    answers, left = {}, iter(enumerate(requests))

    def client(_: int) -> None:
        for number, (body, headers) in left:
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
                answers[number] = ask(link, body, headers)

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))
    return [answers[number] for number in range(len(requests))]


def tiny_image(number: int) -> bytes:
    pattern = np.random.default_rng(number % (TINY_CLASSES + 5)).integers(256, size=(4, 4, 3)).repeat(8, 0).repeat(8, 1)
    pixels = (pattern + np.random.default_rng(number).integers(-60, 60, pattern.shape)).clip(0, 255)
    Image.fromarray(pixels.astype(np.uint8)).save(content := io.BytesIO(), "JPEG")
    return content.getvalue()


class Benchmark:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments, self.data, self.scratch = arguments, arguments.data, scratch

    @cached_property
    def model(self) -> ltood.Model:
        given = self.arguments.model
        return ltood.load(given) if given else ltood.train(self.data / "train", self.scratch / "model", recipe="fast")

    @cached_property
    def tiny_model(self) -> Path:
        for label in range(TINY_CLASSES):
            (folder := self.scratch / f"tiny-data/class-{label}").mkdir(parents=True)
            for copy in range(10):
                (folder / f"{copy}.jpg").write_bytes(tiny_image((1000 + copy) * (TINY_CLASSES + 5) + label))
        ltood.train(self.scratch / "tiny-data", self.scratch / "tiny", recipe="fast", settings=TINY)
        return self.scratch / "tiny"

    def request(self) -> None:
        paths, own, served = list(ImageFiles([self.data / "test"]))[:110], [], []
        with started("serve", self.model.folder) as (port, _):
            link = http.client.HTTPConnection("127.0.0.1", port)
            for path in paths:
                own.append(1000 * seconds(partial(self.model.score, path)))
                served.append(1000 * seconds(partial(ask, link, Path(path).read_bytes())))
        found = f"{median(served[10:]):.1f} ms; {np.median(np.subtract(served, own)[10:]):+.1f} ms, image by image"
        print_row(["One request, median", found, f"`Model.score`: {median(own[10:]):.1f} ms"])

    def clients(self) -> None:
        paths, own, served = list(ImageFiles([self.data / "test"]))[:128], [], []
        requests = [(Path(path).read_bytes(), dict[str, str]()) for path in paths]
        results, answers = list[ltood.Result](), list[tuple[int, Any]]()
        with started("serve", self.model.folder) as (port, _):
            for _ in range(3):
                own.append(len(paths) / seconds(lambda: results.extend(self.model.score(paths))))
                served.append(len(paths) / seconds(lambda: answers.extend(from_clients(port, requests))))
        same = sum(
            status == 200
            and (rows[0]["status"], rows[0]["label"]) == (one.status, one.label)
            and abs(rows[0]["ood_score"] - one.ood_score) < 1e-4
            for (status, rows), one in zip(answers, results)
        )
        rate = f"{median(served):.1f} images/s ({median(served) / median(own):.0%})"
        print_row(
            [f"{CLIENTS} clients", f"{rate}; {same} of {len(results)} rows the same", f"`score`: {median(own):.1f}"]
        )

    def flood(self) -> None:
        bad = [
            (b"no image" * 1000, {}),
            (tiny_image(0)[:700], {}),
            (b"", {}),
            (b"--b\r\nno part", {"Content-Type": "multipart/form-data; boundary=b"}),
            (b"", {"Content-Length": str(10**10)}),
        ]
        requests = [(tiny_image(number), {}) if number % 10 else bad[number // 10 % 5] for number in range(1000)]
        outcomes, megabytes = Counter[str](), []
        with started("serve", self.tiny_model) as (port, pid):
            for _ in range(10):
                for status, rows in from_clients(port, requests):
                    outcomes["refused" if status != 200 else "error rows" if rows[0]["error"] else "scored"] += 1
                megabytes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 2**20)
            up = from_clients(port, requests[1:2])[0][0] == 200
        told = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        found = f"{megabytes[-1]:.0f} MB; {told}; {'still up' if up else 'down'}"
        print_row(["10,000 requests, a tenth bad", found, f"after 1,000: {megabytes[0]:.0f} MB"])

    def review(self) -> None:
        many, few = (self._review(count) for count in (50_000, 500))
        for name in many:
            print_row([f"`review`, 50,000 images: {name}", f"{many[name]:.0f} ms", f"500 images: {few[name]:.0f} ms"])

    def _review(self, count: int) -> dict[str, float]:
        """The actions are timed with four fifths of the images decided, so that the label table is long."""
        from playwright.sync_api import sync_playwright

        (folder := self.scratch / f"inbox-{count}").mkdir()
        pictures = [tiny_image(number) for number in range(min(count, DISTINCT))]
        for number in range(count):
            (folder / f"{number}.jpg").write_bytes(pictures[number % DISTINCT])
        out = folder.with_suffix(".csv")
        out.write_text("path,label\n" + "".join(f"{folder.name}/{n}.jpg,class-0\n" for n in range(count // 5, count)))
        with (
            started("review", self.tiny_model, folder, "--out", out, "--no-browser") as (port, _),
            sync_playwright() as driver,
        ):
            while json.load(urlopen(f"http://127.0.0.1:{port}/api/state"))["busy"]:
                time.sleep(0.5)
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 768})
            page.goto(f"http://127.0.0.1:{port}", wait_until="commit")
            first_screen = page.wait_for_function(FIRST_SCREEN).json_value()
            names = {"s": "an action", "u": "undo", "l": "more like this"}
            taken: dict[str, list[float]] = {key: [] for key in names}
            for key in "s" * 15 + "u" * 15 + "l" * 5:
                page.wait_for_timeout(150)
                taken[key].append(page.evaluate(ACTION, key))
        return {"first screen": first_screen} | {names[key]: median(times) for key, times in taken.items()}

    def edit(self) -> None:
        """One label in twenty is wrong, and the largest class has two names. `add` adds what `edit` relabels."""
        truth, test = read_labelled((self.data / "train").resolve()), self.data / "test"
        sizes, accuracies, times = Counter(one.label for one in truth), [], []
        largest = sizes.most_common(1)[0][0]
        for seed in range(self.arguments.seeds):
            rng, folder = np.random.default_rng(seed), self.scratch / f"edit-{seed}"
            folder.mkdir()
            wrong = {
                truth[row]: str(rng.choice(sorted(sizes.keys() - {truth[row].label})))
                for row in rng.permutation(len(truth))[: len(truth) // 20]
            }
            given = [
                one._replace(label=wrong.get(one, "twin" if one.label == largest and row % 2 else one.label))
                for row, one in enumerate(truth)
            ]
            train = partial(ltood.train, recipe="fast", seed=seed)
            flawed, fixes = (
                train(write_labels(folder / "all.csv", given), folder / "flawed"),
                write_labels(folder / "fixes.csv", wrong),
            )
            afresh = train(self.data / "train", folder / "afresh")
            edit = partial(ltood.edit, flawed, folder / "edited", rename={"twin": largest}, labels=fixes)
            fewer = ltood.edit(afresh, folder / "fewer", remove=[one.path for one in wrong])
            times.append(
                [
                    seconds(work, time.process_time)
                    for work in (edit, partial(ltood.add, fewer, fixes, folder / "added"))
                ]
            )
            models = (ltood.load(folder / "edited"), afresh, flawed)
            accuracies.append([one.evaluate(test).balanced_accuracy for one in models])
            print(f"seed {seed}: seconds {times[-1]}, accuracies {accuracies[-1]}", file=sys.stderr)
        (editing, adding), (edited, fresh, before) = np.median(times, 0), np.mean(accuracies, 0)
        print_row(["`edit`, CPU time", f"{editing:.1f} s", f"`add`: {adding:.1f} s"])
        print_row(["`edit`, balanced accuracy", f"{edited:.2%}, from {before:.2%}", f"trained afresh: {fresh:.2%}"])

    def reviewer(self) -> None:
        """A quarter of each class trains the first model. The reviewer knows the true labels of the rest."""
        gains: dict[str, list[float]] = {"offered": [], "random": []}
        for seed in range(self.arguments.seeds):
            rng, folder = np.random.default_rng(100 + seed), self.scratch / f"reviewer-{seed}"
            folder.mkdir()
            classes = [(some, max(2, round(len(some) / 4))) for some in by_class(self.data / "train", rng).values()]
            first = write_labels(folder / "first.csv", (one for some, cut in classes for one in some[:cut]))
            rest = [one for some, cut in classes for one in some[cut:]]
            model = ltood.train(first, folder / "model", recipe="fast")
            before = model.evaluate(self.data / "test").balanced_accuracy
            for turn, order in enumerate(("offered", "random", "random")):
                with reviewing(model, [one.path for one in rest], folder / f"{turn}.csv", ltood.Options()) as review:
                    review.background.wait()
                    images = review.pile("teach:").images if order == "offered" else rng.permutation(len(rest))
                    for image in images[:LABELLED].tolist():
                        review.act("label", [image], "teach:", rest[image].label)
                    review.teach()
                    review.background.wait()
                    gains[order].append(
                        100 * (review.seen().model.evaluate(self.data / "test").balanced_accuracy - before)
                    )
            print(f"seed {seed}: from {before:.1%}, gains {gains}", file=sys.stderr)
        cells = [
            f"{np.mean(own):+.1f} points ({min(own):+.1f} to {max(own):+.1f}, {len(own)} runs)"
            for own in gains.values()
        ]
        print_row([f"Balanced accuracy from {LABELLED} labels", cells[0], f"at random: {cells[1]}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS[:4])
    parser.add_argument("--model", type=Path, help="one trained on DATA/train; by default it is trained with fast")
    parser.add_argument("--seeds", type=int, default=3, help="for edit and reviewer")
    arguments = parser.parse_args()
    print_header("", "measured", "baseline")
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(arguments, Path(scratch))
        for row in arguments.only:
            getattr(benchmark, row)()


if __name__ == "__main__":
    main()
