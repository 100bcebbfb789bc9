"""Taking the images out of a request, within limits."""

import asyncio
import io
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

from fastapi import HTTPException, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header
from starlette.requests import ClientDisconnect

from ltood.data.images import declared_pixels

PART_NAME = b"files"


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 128 * 2**20
    files_per_request: int = 256
    silent_seconds: float = 30  # within a body: a sender that lost its network would hold its share for ever
    # Of all the requests that are not answered yet:
    queued_images: int = 1024
    queued_bytes: int = 2**30
    pixels_in_flight: int = 10**9


class Upload(NamedTuple):
    name: str | None
    content: bytes


class _Budget:
    """Something that all requests share. Only the event loop's thread uses it."""

    def __init__(self, limit: int, unit: str) -> None:
        self.limit, self.unit, self.used = limit, unit, 0

    def take(self, amount: int, until: ExitStack) -> None:
        _check(amount, self.limit, self.unit)
        if self.used + amount > self.limit:
            cause = f"the server is at its limit of {self.limit:,} {self.unit} at once; try again shortly"
            raise HTTPException(503, cause, {"Retry-After": "1"})
        self.used += amount
        until.callback(self._give_back, amount)

    def _give_back(self, amount: int) -> None:
        self.used -= amount


def _check(amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise HTTPException(413, f"a request may hold at most {limit:,} {unit}; send less at a time")


class Intake:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.images = _Budget(limits.queued_images, "images")
        self.bytes = _Budget(limits.queued_bytes, "bytes")
        self.pixels = _Budget(limits.pixels_in_flight, "pixels")

    @asynccontextmanager
    async def admit(self, request: Request) -> AsyncIterator[list[Upload]]:
        """The request's images. They count against the limits until the block ends."""
        kind, parameters = parse_options_header(request.headers.get("content-type"))
        with ExitStack() as held:
            _check(int(request.headers.get("content-length", 0)), self.limits.body_bytes, "bytes")
            self.images.take(1, held)  # before the body is read, so that a full queue refuses at once
            chunks = self._chunks(request, held)
            if kind.lower() == b"multipart/form-data":
                uploads = await self._parts(chunks, parameters.get(b"boundary"))
            else:
                uploads = [Upload(None, b"".join([chunk async for chunk in chunks]))]
            self.images.take(len(uploads) - 1, held)
            self.pixels.take(sum(declared_pixels(upload.content) for upload in uploads), held)
            yield uploads

    async def _chunks(self, request: Request, held: ExitStack) -> AsyncIterator[bytes]:
        received, stream = 0, request.stream()
        try:
            while chunk := await asyncio.wait_for(anext(stream), self.limits.silent_seconds):
                _check(received := received + len(chunk), self.limits.body_bytes, "bytes")
                self.bytes.take(len(chunk), held)
                yield chunk
        except ClientDisconnect:
            raise HTTPException(400, "the body ended early") from None
        except TimeoutError:
            cause = f"no more of the body came for {self.limits.silent_seconds:g} seconds"
            raise HTTPException(408, cause, {"Connection": "close"}) from None

    async def _parts(self, chunks: AsyncIterator[bytes], boundary: bytes | None) -> list[Upload]:
        uploads: list[Upload] = []
        ends: list[bool] = []

        def keep(part: Field | File) -> None:
            if part.field_name != PART_NAME:
                raise HTTPException(400, "name every part of the form 'files'")
            _check(len(uploads) + 1, self.limits.files_per_request, "files")
            uploads.append(_upload(part))

        in_memory = dict.fromkeys(("MAX_MEMORY_FILE_SIZE", "MAX_FIELD_SIZE"), self.limits.body_bytes)
        try:
            parser = FormParser(
                "multipart/form-data", keep, keep, lambda: ends.append(True), boundary, config=in_memory
            )
            async for chunk in chunks:
                parser.write(chunk)
        except FormParserError as error:
            raise HTTPException(400, f"the body is not a valid multipart form ({error})") from error
        if not ends or not uploads:
            raise HTTPException(400, "the form is empty or cut short; send each image as a part named 'files'")
        return uploads


def _upload(part: Field | File) -> Upload:
    if isinstance(part, Field):  # a part with no file name
        return Upload(None, part.value or b"")
    assert isinstance(part.file_object, io.BytesIO)
    return Upload((part.file_name or b"").decode(errors="replace") or None, part.file_object.getvalue())
