"""Reading recipes: the shipped ones in configs/, and users' own files."""

from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ltood.config import Config
from ltood.errors import LtoodError, nearest


class Recipe(NamedTuple):
    name: str  # of the shipped recipe that it is, or builds on
    values: dict[str, Any]
    own_keys: list[str]  # those that a user's file sets


def recipe_names() -> list[str]:
    return sorted(file.name[:-5] for file in files("ltood.configs").iterdir() if file.name.endswith(".yaml"))


def read_recipe(recipe: object, shipped_only: bool = False) -> Recipe:
    name, shipped = str(recipe), recipe in recipe_names()
    if not shipped and (shipped_only or not Path(name).is_file()):
        raise LtoodError(f"no recipe or file named '{name}'; did you mean '{nearest(name, recipe_names())}'?")
    try:
        values = yaml.safe_load((files("ltood.configs") / f"{name}.yaml" if shipped else Path(name)).read_bytes()) or {}
    except yaml.YAMLError as error:
        raise LtoodError(f"the recipe {name} is not valid YAML: {' '.join(str(error).split())[:200]}") from error
    if not isinstance(values, dict):
        raise LtoodError(f"the recipe {name} must hold 'key: value' lines")
    base = read_recipe(values.pop("base", None) or "fast", True) if recipe != "fast" else Recipe("fast", {}, [])
    return Recipe(name if shipped else base.name, base.values | values, [] if shipped else list(values))


def differences(config: Config, recipe: str) -> dict[str, Any]:
    """The settings in which `config` departs from a shipped recipe."""
    usual = Config(**read_recipe(recipe).values)
    return {key: value for key, value in config if key != "search" and value != getattr(usual, key)}


def nearest_recipe(config: Config) -> str:
    return min(recipe_names(), key=lambda name: len(differences(config, name)))
