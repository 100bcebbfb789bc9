"""The routes of `ltood review`."""

import mimetypes
import os
import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Literal

from fastapi import FastAPI, HTTPException, Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from ltood.inference.heat import overlay
from ltood.inference.model import Model
from ltood.inference.verdicts import Options
from ltood.web import pictures, server
from ltood.web import review_screens as screens
from ltood.workflows.reviewing.review import Action, Review, reviewing

HOST, PORTS = "127.0.0.1", range(20_000, 30_000)
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
Size = Literal["small", "full"]

mimetypes.add_type("text/javascript", ".js")  # Windows may have it as plain text, which a browser will not run


class Choice(BaseModel):
    version: str  # of the numbers and verdicts that the page has
    pile: str
    images: list[int] = Field(min_length=1)


class Order(Choice):
    action: Action
    label: str = ""


class Outcome(BaseModel):
    pile: str
    images: list[int]
    state: screens.State


def review_in_browser(
    model: Model,
    images: Sequence[str],
    out: Path,
    options: Options,
    data: Path | None,
    port: int | None,
    ready: Callable[[str], None],
) -> Review:
    """Serve the page until stopped. `ready` gets its address while the images are still being scored."""
    if port is None:  # an open page finds its review again after a restart, and two reviews can run side by side
        port = PORTS[zlib.crc32(os.fsencode(out.resolve())) % len(PORTS)]
    with reviewing(model, images, out, options, data) as review, server.listen(HOST, port) as listener:
        server.run(review_app(review), listener, ready)
    return review


def review_app(review: Review) -> FastAPI:
    app, run = FastAPI(openapi_url=None), secrets.token_hex(4)
    server.guard(app, headers=PAGE_HEADERS)

    @app.get("/api/state")
    def state() -> screens.State:
        return screens.state(review, run)

    @app.get("/api/pile")
    def pile(key: str) -> screens.Contents:
        with review.lock:
            return screens.contents(review, review.pile(key))

    @app.post("/api/cards")
    def cards(choice: Choice) -> list[screens.Card]:
        with _as_the_page_has_it(review, choice):
            return screens.cards(review, choice.images, choice.pile)

    @app.post("/api/similar")
    def similar(choice: Choice) -> screens.Contents:
        with _as_the_page_has_it(review, choice):
            return screens.contents(review, review.more_like(choice.images))

    @app.post("/api/act")
    def act(order: Order) -> Outcome:
        with _as_the_page_has_it(review, order):
            images = review.act(order.action, order.images, order.pile, order.label)
            return Outcome(pile=order.pile, images=images, state=state())

    @app.post("/api/undo")
    def undo() -> Outcome:
        with review.lock:
            step = review.undo()
            return Outcome(pile=step.pile, images=list(step.before), state=state())

    @app.post("/api/teach")
    def teach() -> screens.State:
        with review.lock:
            review.teach()
        return state()

    @app.get("/api/images/{image}")
    def detail(image: int) -> screens.Detail:
        return screens.detail(review, _one_of(review.ledger.paths, image))

    @app.get("/api/images/{image}/nearest")
    def nearest(image: int) -> list[screens.TrainingImage]:
        view = review.seen()
        return screens.training_images(view, view.nearest_training_images(_one_of(review.ledger.paths, image)))

    @app.get("/images/{image}/heat")
    def heat(image: int) -> Response:
        return pictures.encoded(overlay(review.seen().heat(_one_of(review.ledger.paths, image))), "png")

    @app.get("/images/{image}/{size}")
    def picture(image: int, size: Size) -> Response:
        return pictures.picture_of(review.ledger.paths[_one_of(review.ledger.paths, image)], size, review.first_model)

    @app.get("/training/{number}/{size}")
    def training_picture(number: int, size: Size) -> Response:
        examples = review.seen().training
        return pictures.picture_of(examples[_one_of(examples, number)].path, size, review.first_model)

    app.mount("/", StaticFiles(directory=str(files("ltood.web") / "static"), html=True))
    return app


@contextmanager
def _as_the_page_has_it(review: Review, choice: Choice) -> Iterator[None]:
    """Confirming records the label that was on the screen, so a page that shows other verdicts may do nothing."""
    with review.lock:
        if choice.version != review.version:
            raise HTTPException(409, "the images were sorted again meanwhile, so nothing was changed")
        for image in (min(choice.images), max(choice.images)):
            _one_of(review.ledger.paths, image)
        yield


def _one_of(items: Sequence[object], number: int) -> int:
    if not 0 <= number < len(items):
        raise HTTPException(404, "there is no such image")
    return number
