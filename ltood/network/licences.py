"""The licence that a model folder carries, since it holds its backbone's weights."""

from ltood.config import Config


def licence_of(config: Config) -> str:
    if config.weights == "random":
        return "none, as they started at random"
    if config.weights != "pretrained":
        return f"that of {config.weights}"
    import timm

    try:
        source = timm.get_pretrained_cfg(config.backbone)
    except RuntimeError:  # this release of timm lacks the name
        source = None
    return (source and source.license) or "not recorded in timm; see the backbone's model card"
