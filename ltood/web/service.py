"""A model that scores images for many callers at once, and follows its folder."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image

from ltood import events
from ltood.data.images import Source
from ltood.errors import cause_of
from ltood.inference.scoring import Scoring, endless_scoring
from ltood.inference.verdicts import Options, Result
from ltood.system.device import explaining_faults
from ltood.workflows.running import load

LANES = 2  # while one batch ends and its cores fall idle, the other fills them
BATCH = 64
SECONDS_BETWEEN_LOOKS = 0.5


class _Job(NamedTuple):
    scoring: Scoring
    image: Source
    answer: asyncio.Future[Result]


class Service:
    def __init__(self, folder: Path, options: Options, device: str | None = None) -> None:
        self.folder, self.options, self.device = folder.absolute(), options, device
        self._files = _listing(folder)
        self.scoring = self._load(folder)
        self.threads = torch.get_num_threads()
        self._waiting: asyncio.Queue[_Job] = asyncio.Queue()
        self._one_at_the_head = threading.Lock()  # FAISS on a GPU and the online prior take one caller at a time

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with ThreadPoolExecutor(LANES, initializer=self._use_all_cores) as pool:
            tasks = [asyncio.create_task(work) for work in (self._follow(), *(self._lane(pool) for _ in range(LANES)))]
            try:
                yield
            finally:
                for task in tasks:
                    task.cancel()

    async def score(self, images: Sequence[Source]) -> list[Result]:
        """One model judges all of them, even if another takes its place meanwhile."""
        jobs = [_Job(self.scoring, image, asyncio.get_running_loop().create_future()) for image in images]
        for job in jobs:
            self._waiting.put_nowait(job)
        return await asyncio.gather(*(job.answer for job in jobs))

    async def _lane(self, pool: ThreadPoolExecutor) -> None:
        """Score all that is waiting as one batch. A lone image is not held back for others."""
        while True:
            jobs = [await self._waiting.get()]
            while len(jobs) < BATCH and not self._waiting.empty():
                jobs.append(self._waiting.get_nowait())
            for scoring in dict.fromkeys(job.scoring for job in jobs):
                await self._answer([job for job in jobs if job.scoring is scoring], pool)
            del jobs, scoring  # or an idle lane would hold its last images, and a model that was replaced

    async def _answer(self, jobs: list[_Job], pool: ThreadPoolExecutor) -> None:
        work = asyncio.wrap_future(pool.submit(self._judge, jobs[0].scoring, [job.image for job in jobs]))
        await asyncio.wait([work])
        for number, job in enumerate(jobs):
            with suppress(asyncio.InvalidStateError):  # its caller has gone
                if error := work.exception():
                    job.answer.set_exception(error)
                else:
                    job.answer.set_result(work.result()[number])

    def _judge(self, scoring: Scoring, images: list[Source]) -> list[Result]:
        results = []
        with explaining_faults():
            for chunk in scoring.encode(images):
                with self._one_at_the_head:
                    results += [judged.result for judged in scoring.label(scoring.judge_encoded(chunk))]
        return results

    def _use_all_cores(self) -> None:
        """A new thread starts with the count that any thread set last, which may be a worker's 1."""
        torch.get_num_threads()
        torch.set_num_threads(self.threads)

    def _load(self, folder: Path) -> Scoring:
        model = load(folder, self.device)
        model.score(Image.new("RGB", (32, 32)), keep=1)  # the first image pays for setting the network up
        return endless_scoring(model, self.options)

    async def _follow(self) -> None:
        """Load the folder again whenever its files have changed and then stayed still."""
        before = self._files
        while True:
            await asyncio.sleep(SECONDS_BETWEEN_LOOKS)
            now = await asyncio.to_thread(_listing, self.folder)
            if now == before != self._files:
                self._files = now
                await asyncio.to_thread(self._switch)
            before = now

    def _switch(self) -> None:
        try:
            self.scoring = self._load(self.folder)
        except Exception as error:  # whatever it is, the folder must still be followed
            events.warn(f"Still serving the earlier model: {cause_of(error)}.")
        else:
            events.note(f"Now serving the new model in {self.folder}, with {len(self.scoring.model.classes)} classes.")


def _listing(folder: Path) -> set[tuple[str, int, int, int]]:
    """Read by path each time, so that it also sees a folder or a link that took the old one's place."""
    try:
        states = {name: os.stat(folder / name) for name in os.listdir(folder) if not name.startswith(".")}
    except OSError:
        return set()
    return {(name, state.st_ino, state.st_size, state.st_mtime_ns) for name, state in states.items()}
