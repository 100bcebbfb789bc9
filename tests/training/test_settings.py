import json
import shutil
from pathlib import Path

import pytest

from ltood import LtoodError
from ltood.config import Config
from ltood.recipes import differences, recipe_names
from ltood.training.settings import REGISTRIES, resolve


def test_every_recipe_resolves_to_its_own_settings():
    configs = {name: resolve(name, {}, with_outliers=True) for name in recipe_names()}
    assert len(set(configs.values())) == len(configs) == 11
    assert configs["pascl-cifar100"].temperature == 0.2
    assert configs["pascl-cifar100"].batch_size == 256


@pytest.mark.parametrize(
    ("recipe", "settings", "cause"),
    [
        ("fats", {}, "did you mean 'fast'"),
        ("fast", {"epocs": 3}, "did you mean 'epochs'"),
        ("fast", {"loss": "focall"}, "did you mean 'focal'"),
        ("fast", {"resize": "sqash"}, "did you mean 'squash'"),
        ("fast", {"epochs": "0"}, "not a valid epochs.*greater than 0"),
        ("fast", {"lr": "nan"}, "not a valid lr"),
        ("fast", {"augment": "cmo"}, "needs a backbone that trains"),
        ("fast", {"loss": "ce", "tau": 2}, "tau has no effect"),
        ("fast", {"outlier_weight": 1}, "no effect without --outliers"),
        ("fast", {"defer": 0.8}, "a second time"),
        ("fast", {"loss": "ldam", "head": "linear"}, "head=cosine"),
        ("scratch", {"resample": "smote"}, "frozen features"),
        ("pascl", {}, "needs --outliers"),
    ],
)
def test_refusals(recipe, settings, cause):
    with pytest.raises(LtoodError, match=cause):
        resolve(recipe, settings, with_outliers=False)


def test_a_recipe_file_builds_on_another_and_is_checked(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("base: scratch\nlr: 1e-4\ncontrastive: none\n")
    config = resolve(file, {"epochs": "3"}, False)
    assert (config.backbone, config.lr, config.contrastive, config.epochs) == ("resnet18", 1e-4, "none", 3)
    file.write_text("jiter: 0.1\n")
    with pytest.raises(LtoodError, match="did you mean 'jitter'"):
        resolve(file, {}, False)


def test_the_docs_name_every_key_and_method():
    docs = Path(__file__).parents[2] / "docs"
    keys, methods = (docs / "config.md").read_text(), (docs / "methods.md").read_text()
    assert [key for key in Config.model_fields if f"`{key}`" not in keys] == []
    assert [name for names in REGISTRIES.values() for name in names if f"`{name}`" not in methods] == []


RELEASED = json.loads((Path(__file__).parent / "recipes-0.2.0.json").read_text())  # `fast`, and how the rest differ
CHANGED = dict.fromkeys(("finetune", "partial"), {"sampler": "fourth-root"})  # as the changelog says


@pytest.mark.parametrize("name", RELEASED)
def test_recipes_keep_their_released_values(name):
    assert resolve(name, {}, True).model_dump(include=set(RELEASED["fast"])) == RELEASED["fast"] | RELEASED[
        name
    ] | CHANGED.get(name, {})


@pytest.mark.parametrize("name", recipe_names())
def test_a_copy_of_a_recipe_is_that_recipe(name, tmp_path):
    copy = shutil.copy(Path(__file__).parents[2] / f"configs/{name}.yaml", tmp_path)
    assert resolve(copy, {}, True) == resolve(name, {}, True)
    assert differences(resolve(name, {"batch_size": 7}, True), name) == {"batch_size": 7}


def test_a_file_with_no_base_builds_on_fast(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("loss: focal\n")
    assert resolve(file, {}, False) == resolve("fast", {"loss": "focal"}, False)
