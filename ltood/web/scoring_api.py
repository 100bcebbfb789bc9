"""The routes of `ltood serve`."""

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from pydantic import BaseModel, Field

from ltood.errors import LtoodError
from ltood.inference.verdicts import Options, columns_for, to_row
from ltood.storage.results import Row
from ltood.version import VERSION
from ltood.web import server
from ltood.web.service import Service
from ltood.web.uploads import Intake, Limits

TOKEN_VARIABLE = "LTOOD_TOKEN"
PUBLIC = ("/", "/health", "/docs", "/openapi.json", "/static-offline-docs/*")
IMAGE = {"type": "string", "format": "binary"}
FORM = {"type": "object", "properties": {"files": {"type": "array", "items": IMAGE}}, "required": ["files"]}
BODY = {"required": True, "content": {"multipart/form-data": {"schema": FORM}, "image/*": {"schema": IMAGE}}}
REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The form is malformed, or has a part that is not named `files`."},
    401: {"description": "The server has a token, and the request lacks it."},
    408: {"description": "The body stopped arriving."},
    413: {"description": "The request has too many bytes, files or pixels. `GET /model` gives the limits."},
    503: {"description": "The queue is full. Send the request again after `Retry-After` seconds."},
}


class Verdict(BaseModel, extra="allow"):
    """A row of `ltood score`. The server's scoring options may add columns."""

    path: str | None = Field(description="The part's file name")
    status: Literal["known", "unknown", "error"]
    label: str | None = Field(description="For `known` only")
    confidence: float | None
    ood_score: float | None = Field(description="Higher is less familiar")
    p_value: float | None = Field(description="The share of known images that look at least this unfamiliar")
    error: str | None = Field(description="Why the image is unreadable")
    note: str | None


class Health(BaseModel):
    status: Literal["ready"] = "ready"


class About(BaseModel):
    classes: list[str]
    fingerprint: str = Field(description="It changes when the server switches to another model")
    settings: dict[str, Any] = Field(description="What the model was trained with; an ensemble's first member's")
    options: dict[str, Any] = Field(description="The scoring options that the server was started with")
    limits: Limits


def serve(
    folder: Path, options: Options, host: str, port: int, device: str | None, ready: Callable[[str], None]
) -> None:
    """Answer until stopped. `ready` gets the address once the model is loaded."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if not token and not server.is_loopback(host):
        raise LtoodError(f"other machines could reach --host {host}; set {TOKEN_VARIABLE} to a long secret first")
    with server.listen(host, port) as listener:
        app = scoring_app(Service(folder, options, device), token)
        server.run(app, listener, ready)


def scoring_app(service: Service, token: str | None = None, limits: Limits | None = None) -> FastAPI:
    intake = Intake(limits or Limits())
    app = FastAPIOffline(
        title="ltood",
        summary="Name images, or mark them unknown.",
        version=VERSION,
        redoc_url=None,
        lifespan=lambda app: service.running(),
        dependencies=[Depends(HTTPBearer(auto_error=False))] if token else [],  # gives the docs page a field for it
    )
    server.guard(app, token, PUBLIC)

    @app.post("/score", response_model=list[Verdict], responses=REFUSALS, openapi_extra={"requestBody": BODY})
    async def score(request: Request) -> JSONResponse:
        """One row per image, in order. Send one image as the body, or several as parts named `files`."""
        return JSONResponse(await _rows(request, intake, service))

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model is ready."""
        return Health()

    @app.get("/model")
    async def model() -> About:
        """The classes and settings of the model in use."""
        return _about(service, intake.limits)

    return app


async def _rows(request: Request, intake: Intake, service: Service) -> list[Row]:
    async with intake.admit(request) as uploads:
        try:
            results = await service.score([upload.content for upload in uploads])
        except LtoodError as error:  # the server's trouble, not the request's
            raise HTTPException(500, str(error)) from error
    columns = columns_for(service.options)
    return [to_row(replace(result, path=upload.name), columns) for upload, result in zip(uploads, results)]


def _about(service: Service, limits: Limits) -> About:
    model = service.scoring.model
    return About(
        classes=model.classes,
        fingerprint=model.fingerprint(),
        settings=model.predictors[0].config.model_dump(),
        options=asdict(service.options),
        limits=limits,
    )
