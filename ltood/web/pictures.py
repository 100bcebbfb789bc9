"""Images as a browser can show them, whatever the format of their files."""

import io

from fastapi import HTTPException, Response
from PIL import Image

from ltood.data.images import read_image
from ltood.errors import UnreadableImage
from ltood.inference.recognizer import Recognizer

SIDES = {"small": 320, "full": 4096}
LOSSLESS_UP_TO = {"small": 128, "full": 768}  # these are shown enlarged, where JPEG's blocks would look like detail
CACHING = {"Cache-Control": "private, max-age=86400"}  # each run of the server has addresses of its own


def picture_of(path: str, size: str, model: Recognizer) -> Response:
    """On the model's own intensity scale, so that a person sees what it saw."""
    try:
        image = read_image(path, SIDES[size], model.predictors[0].trunk.decoding).image
    except UnreadableImage as error:
        raise HTTPException(404, str(error)) from error
    image.thumbnail((SIDES[size], SIDES[size]))
    return encoded(image, "png" if max(image.size) <= LOSSLESS_UP_TO[size] else "jpeg")


def encoded(image: Image.Image, kind: str) -> Response:
    image.info.clear()
    image.save(content := io.BytesIO(), kind, quality=90)
    return Response(content.getvalue(), headers=CACHING, media_type=f"image/{kind}")
