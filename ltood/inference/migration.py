"""Bringing the manifest of an earlier model format up to date."""

from typing import Any

from ltood.config import Config
from ltood.data.images import Decoding
from ltood.recipes import nearest_recipe
from ltood.storage.folder import FORMAT_KEY


def migrated(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest[FORMAT_KEY] < 3:
        for member in manifest["members"]:
            member["recipe"] = nearest_recipe(Config.model_validate(member["config"]))
            member["decoding"] = Decoding(as_format_2=True).to_json()
    return manifest
