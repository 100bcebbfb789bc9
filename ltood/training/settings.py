"""From a recipe and some overrides to a checked `Config`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, get_args

from pydantic import ValidationError

from ltood import events
from ltood.config import TUNING_KEYS, Config
from ltood.data.files import StrPath
from ltood.errors import LtoodError, nearest
from ltood.gate.scores import MIXES, SCORES
from ltood.methods.augmenters import AUGMENTERS
from ltood.methods.classifiers import CLASSIFIERS
from ltood.methods.contrastive import CONTRASTIVE
from ltood.methods.losses import LOSSES
from ltood.methods.resamplers import RESAMPLERS
from ltood.methods.samplers import SAMPLERS
from ltood.recipes import read_recipe
from ltood.system import distributed

REGISTRIES: dict[str, Mapping[str, object]] = {
    "sampler": SAMPLERS,
    "loss": LOSSES,
    "contrastive": CONTRASTIVE,
    "augment": AUGMENTERS,
    "resample": RESAMPLERS,
    "classifier": CLASSIFIERS,
    "score": {**MIXES, **SCORES},
}
TUNING = "a backbone that trains, as in --recipe partial, finetune or scratch"

# Keys that act only in some configurations: the keys, when they act, and that in words.
CONDITIONS: list[tuple[str, Callable[[Config], bool], str]] = [
    (" ".join(TUNING_KEYS), lambda c: c.tuned_blocks != 0, TUNING),
    ("folds", lambda c: c.frozen, "a frozen backbone"),
    (
        "skip_padding",
        lambda c: c.changed(skip_padding=True, tuned_blocks=0 if c.search else c.tuned_blocks).skips_padding,
        "a frozen DINOv2 and resize=pad",
    ),
    ("min_crop", lambda c: c.crop == "zoom", "crop=zoom"),
    ("steps", lambda c: c.epochs is None, "epochs=null"),
    ("aux_steps", lambda c: c.aux_epochs is None, "aux_epochs=null"),
    ("feature_noise", lambda c: c.neck_width > 0, "a neck"),
    ("head_scale", lambda c: c.cosine_head, "head=cosine"),
    ("tau", lambda c: c.loss == "logit-adjusted", "loss=logit-adjusted"),
    ("partial asymmetric", lambda c: c.contrastive == "pascl", "contrastive=pascl"),
    ("tail_share", lambda c: c.contrastive == "pascl" and c.partial, "contrastive=pascl and partial=true"),
    ("contrastive_weight temperature", lambda c: c.contrastive != "none", "a contrastive term"),
    ("aux_lr aux_as_published discriminant rare_bonus", lambda c: c.classifier == "auxiliary", "classifier=auxiliary"),
    (
        "aux_epochs aux_steps aux_weight_decay",
        lambda c: c.classifier in ("auxiliary", "crt", "lws") or (c.classifier == "tau-norm" and c.cosine_head),
        "a classifier that trains",
    ),
    ("neighbours", lambda c: "knn" in (c.score, c.classifier), "score=knn or classifier=knn"),
    (
        "size_correction",
        lambda c: c.score in MIXES or SCORES[c.score].correction.strength > 0,
        "a score other than knn or msp",
    ),
]
NEED_OUTLIERS = ("outlier_weight", "outlier_share", "asymmetric")

CONFLICTS: list[tuple[Callable[[Config], object], str]] = [
    (lambda c: c.search and not c.frozen, "tuning_steps=0 leaves nothing to search; use --recipe fast or finetune"),
    (lambda c: c.frozen and c.augment != "none", f"augment needs {TUNING}"),
    (lambda c: c.frozen and c.rotation_weight, f"rotation_weight needs {TUNING}"),
    (lambda c: c.frozen and c.branch_at == "input", f"branch_at=input needs {TUNING}"),
    (lambda c: not c.frozen and c.resample != "none", "resample works on frozen features; use --recipe fast"),
    (lambda c: c.loss == "ldam" and not c.cosine_head, "loss=ldam sets margins on cosines; use head=cosine"),
    (
        lambda c: c.defer is not None and LOSSES[c.loss].tau(c),
        "defer would correct the prior a second time after this loss; use it with loss=ldam, ce or class-balanced",
    ),
    (
        lambda c: c.branch_at == "input" and c.discriminant and c.classifier == "auxiliary",
        "discriminant needs branch_at=neck; set discriminant=false",
    ),
    (lambda c: c.augment != "none" and distributed.size() > 1, "augment does not run under torchrun; use one process"),
    (lambda c: c.batch_size < distributed.size(), "batch_size is the whole batch: it must cover every process"),
]


def default_recipe(settings: Iterable[tuple[str, object]]) -> str:
    plain = {"augment": ("none",), "rotation_weight": ("0", "0.0"), "branch_at": ("neck",)}
    if needing := [key for key, value in settings if key in plain and str(value) not in plain[key]]:
        events.note(f"Using the recipe finetune, because {needing[0]} needs a backbone that trains in stage 1.")
        return "finetune"
    return "auto"


def resolve(recipe: StrPath, settings: Mapping[str, Any], with_outliers: bool) -> Config:
    _, values, own_keys = read_recipe(recipe)
    values = values | dict(settings)
    if isinstance(search := values.get("search"), list):  # what is given is kept; a file's own list goes as it stands
        given = {*settings, *(() if "search" in own_keys else own_keys)}
        if "tuned_blocks" not in given and ("folds" in given or values.get("resample", "none") != "none"):
            values["tuned_blocks"] = 0
        values["search"] = [key for key in search if key not in given]
    config = override(Config(), values, [*own_keys, *settings])
    if config.needs_outliers and not with_outliers:
        raise LtoodError(f"the recipe {recipe} needs --outliers DIR, a folder of images from none of the classes")
    if not with_outliers and (idle := [key for key in NEED_OUTLIERS if key in settings or key in own_keys]):
        raise LtoodError(f"{idle[0]} has no effect without --outliers; add some, or leave it out")
    return config


def override(base: Config, values: Mapping[str, Any], must_act: Iterable[str]) -> Config:
    """`base` with `values`. A key in `must_act` is refused if it would have no effect."""
    for key, value in values.items():
        if key not in Config.model_fields:
            raise LtoodError(f"unknown setting '{key}'; did you mean '{nearest(key, Config.model_fields)}'?")
        if key in REGISTRIES and str(value) not in REGISTRIES[key]:
            raise _bad_value(key, value, list(REGISTRIES[key]), "")
    nullable = {key for key, field in Config.model_fields.items() if field.default is None}
    values = {key: None if key in nullable and value in ("null", "none") else value for key, value in values.items()}
    try:
        config = base.changed(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        words = [word for word in get_args(Config.model_fields[key].annotation) if isinstance(word, str)]
        raise _bad_value(key, values[key], words, problem["msg"]) from error
    for conflict, reason in CONFLICTS:
        if conflict(config):
            raise LtoodError(reason)
    for keys, acts, condition in CONDITIONS:
        if not acts(config) and (idle := [key for key in must_act if key in keys.split()]):
            raise LtoodError(f"{idle[0]} has no effect here: it needs {condition}")
    return config


def _bad_value(key: str, value: object, words: list[str], reason: str) -> LtoodError:
    advice = f"did you mean '{nearest(value, words)}'? The choices are {', '.join(words)}" if words else reason.lower()
    return LtoodError(f"'{value}' is not a valid {key}; {advice}")
