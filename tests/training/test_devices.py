"""What a GPU needs of a step, checked on tensors with no data: those fail on any read-back or data-dependent shape."""

import numpy as np
import pytest
import torch
import toy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ltood.data.store import ImageStore
from ltood.methods.contrastive import CONTRASTIVE
from ltood.methods.losses import LOSSES
from ltood.network.backbone import create_backbone
from ltood.network.branch import Branch
from ltood.training.batches import Batches
from ltood.training.objective import Objective
from ltood.training.settings import resolve


class HostTensors(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if any(isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.ndim for leaf in tree_leaves((args, kwargs))):
            self.operations.append(operation)
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("pascl", {}),
        ("two-gaps", {}),
        ("finetune", toy.BACKBONE),
        ("scratch", {"augment": "cmo"}),
        *(("scratch", {"loss": loss, "contrastive": term}) for loss, term in zip(LOSSES, [*CONTRASTIVE] * 2)),
    ],
)
def test_a_step_has_fixed_shapes_and_never_touches_the_host(recipe, settings):
    config = resolve(recipe, toy.TUNED | settings, with_outliers=True)
    images = ImageStore(np.zeros((40, config.image_size, config.image_size, 3), np.uint8), np.arange(40))
    backbone = create_backbone(config)
    term = CONTRASTIVE[config.contrastive](config, backbone.width, 2)
    views = "all" if config.second_views == "all" else term.second_views
    batches = Batches(config, images, (torch.arange(40) > 35).long(), 0, images, views)
    objective = Objective(batches, Branch(config, backbone.width, 2), backbone, term).to("meta").train()
    shapes = [{name: value.shape for name, value in batches[step].items()} for step in range(batches.steps)]
    assert all(shape == shapes[0] for shape in shapes)
    batch = {name: value.to("meta") for name, value in batches[0].items()}
    with HostTensors() as seen:
        objective(batch).backward()
    assert seen.operations == []
