"""Every training setting, with its default, which is that of the recipe `fast`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

Share = Annotated[float, Field(ge=0, le=1)]

# Keys that can change without repeating stage 1.
STAGE2_KEYS = (
    "classifier",
    "aux_epochs",
    "aux_steps",
    "aux_lr",
    "aux_weight_decay",
    "aux_as_published",
    "discriminant",
    "rare_bonus",
)
GATE_KEYS = ("score", "neighbours", "size_correction")
# Keys that decide what the trunk makes of an image before any training.
TRUNK_KEYS = ("backbone", "weights", "image_size", "resize", "skip_padding", "normalize", "small_stem", "tuned_blocks")
AUGMENTATION_KEYS = ("crop", "min_crop", "flip", "turn", "tilt", "brightness", "jitter", "greyscale", "cutout")
# Keys that act only where a backbone trains.
TUNING_KEYS = ("backbone_lr", "layer_decay", "holdout", "tuning_steps", *AUGMENTATION_KEYS)
# The backbones on which int8 and `skip_padding` are taken to keep accuracy and calibration.
MEASURED_BACKBONES = ("vit_small_patch14_dinov2", "vit_base_patch14_dinov2")


class Config(BaseModel):
    """docs/config.md explains each key."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Network
    backbone: str = "vit_small_patch14_dinov2.lvd142m"
    weights: str = "pretrained"  # or "random", or a file
    image_size: Annotated[int, Field(ge=8, le=2048)] = 224
    resize: Literal["pad", "squash"] = "pad"
    skip_padding: bool = True
    normalize: bool = True
    small_stem: bool = False
    tuned_blocks: NonNegativeInt | Literal["all"] = 0
    branch_at: Literal["neck", "input"] = "neck"
    neck_width: NonNegativeInt = 256
    head: Literal["auto", "cosine", "linear"] = "auto"
    head_scale: PositiveFloat = 16.0

    # Tuning the backbone before stage 1
    search: tuple[Literal["tuned_blocks", "image_size", "flip", "turn", "tuning_steps"], ...] = ()
    tuning_steps: NonNegativeInt = 0

    # Stage 1: schedule
    epochs: PositiveInt | None = None
    steps: PositiveInt = 300
    batch_size: Annotated[int, Field(ge=2)] = 128
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    lr: PositiveFloat = 2e-3
    backbone_lr: PositiveFloat | None = None
    layer_decay: Annotated[float, Field(gt=0, le=1)] = 1.0
    clip_norm: PositiveFloat | None = None
    weight_decay: NonNegativeFloat = 0.05
    schedule: Literal["cosine", "epoch-cosine", "step"] = "cosine"
    warmup: Share = 0.0
    average: Annotated[float, Field(ge=0, lt=1)] = 0.0

    # Stage 1: augmentation
    feature_noise: NonNegativeFloat = 0.8
    crop: Literal["none", "shift", "zoom"] = "zoom"
    min_crop: Annotated[float, Field(gt=0, le=1)] = 0.5
    flip: bool = True
    turn: bool = False
    tilt: Annotated[float, Field(ge=0, le=45)] = 0.0
    brightness: Share = 0.0
    jitter: Share = 0.2
    greyscale: Share = 0.0
    cutout: Share = 0.0
    second_views: Literal["tail", "all"] = "tail"

    # Stage 1: methods
    sampler: str = "instance"
    resample: str = "none"
    augment: str = "none"
    loss: str = "logit-adjusted"
    tau: NonNegativeFloat = 0.5  # stage 2 corrects the rest of the class prior, which detects unknown images better
    defer: Share | None = None
    contrastive: str = "pascl"
    partial: bool = True
    asymmetric: bool = True
    contrastive_weight: NonNegativeFloat = 0.1
    temperature: PositiveFloat | None = None
    tail_share: Share = 0.4
    outlier_weight: NonNegativeFloat = 0.05  # on frozen features, more only makes rare classes look like outliers
    outlier_share: Annotated[float, Field(gt=0, le=4)] = 0.5
    needs_outliers: bool = False
    rotation_weight: NonNegativeFloat = 0.0

    # Stage 2
    classifier: str = "auxiliary"
    aux_epochs: PositiveInt | None = None
    aux_steps: PositiveInt = 50
    aux_lr: PositiveFloat = 5e-4
    aux_weight_decay: NonNegativeFloat = 5e-4
    aux_as_published: bool = False
    discriminant: bool = True
    rare_bonus: NonNegativeFloat = 3.0

    # Gate
    score: str = "plda"
    neighbours: Annotated[int, Field(ge=1, le=2048)] = 5
    folds: Annotated[int, Field(ge=2, le=20)] = 4
    holdout: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    size_correction: bool = True

    def changed(self, **values: object) -> "Config":
        return Config.model_validate(self.model_dump() | values)

    @property
    def frozen(self) -> bool:
        """Whether the backbone stays as it is in stage 1, which then works on its features."""
        return self.tuned_blocks == 0 or self.tuning_steps > 0

    @property
    def takes_shortcuts(self) -> bool:
        return self.backbone.partition(".")[0] in MEASURED_BACKBONES

    @property
    def skips_padding(self) -> bool:
        return self.skip_padding and self.takes_shortcuts and self.resize == "pad" and self.tuned_blocks == 0

    @property
    def tunes_first(self) -> bool:
        return self.tuned_blocks != 0 and self.tuning_steps > 0

    @property
    def cosine_head(self) -> bool:
        return self.head == "cosine" or (self.head == "auto" and self.loss != "ce")
