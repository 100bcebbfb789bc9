"""Training one main branch."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ltood.config import Config
from ltood.data.store import Inputs, select
from ltood.methods.contrastive import CONTRASTIVE, tail_classes
from ltood.methods.losses import remaining_log_prior
from ltood.methods.resamplers import RESAMPLERS
from ltood.network.backbone import Backbone
from ltood.network.branch import Branch, CosineClassifier, class_means, features_of, in_chunks
from ltood.system.device import Hardware, seeded
from ltood.training.batches import Batches
from ltood.training.checkpoint import Checkpoint
from ltood.training.loop import optimise
from ltood.training.objective import Objective

IMAGES_PER_STARTING_MEAN = 16


def train_main_branch(
    config: Config,
    inputs: Inputs,
    labels: Tensor,
    outliers: Inputs | None,
    backbone: Backbone | None,
    seed: int,
    device: torch.device,
    task: str,
    checkpoint: Checkpoint | None = None,
    earlier: tuple[Branch, dict[int, int]] | None = None,
) -> tuple[Branch, list[int] | None]:
    """The trained branch, and the curriculum's levels if it had one. A `backbone` trains in place.

    `earlier` is a branch to start from, with the numbers that its classes have now.
    """
    tail = tail_classes(torch.bincount(labels), config.tail_share)
    if isinstance(inputs, Tensor):
        resampled = RESAMPLERS[config.resample](inputs.numpy(), labels.numpy(), seed)
        inputs, labels = torch.from_numpy(resampled[0]).float(), torch.from_numpy(resampled[1])
    width = inputs[:1].shape[1] if backbone is None else backbone.width
    with seeded(seed):
        branch = Branch(config, width, len(tail), backbone if config.branch_at == "input" else None).to(device)
        if earlier is not None:
            _start_from_branch(branch, *earlier, inputs, labels)
        elif backbone is None or config.weights != "random":
            _start_from_class_means(branch, backbone, inputs, labels)
        contrastive = CONTRASTIVE[config.contrastive](config, width, len(tail))
        second_views = "all" if config.second_views == "all" else contrastive.second_views
        batches = Batches(config, inputs, labels, seed, outliers, second_views, tail)
        objective = Objective(batches, branch, backbone, contrastive).to(device)
        optimise(objective, objective.parameters(), task, checkpoint)
    late = batches[int(0.95 * (batches.steps - 1))]
    branch.log_prior.copy_(remaining_log_prior(config, late["counts"], late["weights"]))
    levels = getattr(objective.augmenter, "levels", None)
    return branch, None if levels is None else levels.tolist()


@torch.no_grad()
def _start_from_class_means(branch: Branch, backbone: Backbone | None, inputs: Inputs, labels: Tensor) -> None:
    classes = len(branch.log_prior)
    frequency = torch.bincount(labels)[labels]
    if backbone is not None:
        rows = (torch.rand(len(labels)) * frequency < IMAGES_PER_STARTING_MEAN).nonzero()[:, 0]
        with Hardware(branch.device).mixed_precision():
            chunks = in_chunks(select(inputs, np.asarray(rows)), branch.device)
            inputs, labels = torch.cat([backbone.eval()(chunk) for chunk in chunks]), labels[rows]
    features = inputs[:].to(branch.device)
    if norm := getattr(branch.neck, "norm", None):
        norm.running_mean.copy_(features.mean(0))
        norm.running_var.copy_(features.var(0))
        features = norm.eval()(features)
    if isinstance(branch.classifier, CosineClassifier):
        branch.classifier.weight.copy_(F.normalize(class_means(features, labels, classes)))


@torch.no_grad()
def _start_from_branch(branch: Branch, earlier: Branch, rows: dict[int, int], inputs: Inputs, labels: Tensor) -> None:
    branch.neck.load_state_dict(earlier.neck.state_dict())
    means = F.normalize(class_means(features_of(branch.eval(), inputs), labels, len(branch.log_prior)))
    branch.classifier.get_parameter("weight").copy_(
        means * earlier.classifier.get_parameter("weight").norm(dim=1).mean()
    )
    for new, old in zip(branch.classifier.parameters(), earlier.classifier.parameters()):
        new[list(rows.values())] = old[list(rows)]
