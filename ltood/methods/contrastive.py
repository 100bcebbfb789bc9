"""`contrastive`: the term that shapes the features. Masks stand in for selection, so every step has one shape."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.config import Config
from ltood.system.device import Hardware

OUTLIER = -1
EXCLUDED = -1e4  # a similarity whose exponential is 0, and whose product with a zero weight is not NaN
PROJECTED = 128


class ContrastRows(NamedTuple):
    """A batch after the neck: first views, second views, then outliers."""

    features: Tensor
    adjusted_logits: Tensor  # z + log π
    labels: Tensor  # OUTLIER for outliers
    images: Tensor  # equal for two views of one image
    valid: Tensor  # False for padding
    tail: Tensor


def tail_classes(counts: Tensor, share: float) -> Tensor:
    """A mask of the rarest classes. Classes tied with the largest of them are tail too, whatever their numbers."""
    number = len(counts) - round((1 - share) * len(counts))
    return counts <= counts.sort().values[number - 1] if number else torch.zeros_like(counts, dtype=torch.bool)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp_min(1)


def target_loss(similarities: Tensor, candidates: Tensor, targets: Tensor, anchors: Tensor) -> Tensor:
    """Per anchor, -Σ w log softmax over its candidates, with the targets w scaled to sum to 1."""
    log_chances = similarities.masked_fill(~candidates, EXCLUDED).log_softmax(1)
    targets = targets * candidates
    totals = targets.sum(1)
    return masked_mean(-(targets * log_chances).sum(1) / totals.clamp_min(1e-6), anchors & (totals > 0))


class Contrastive(nn.Module):
    """`none`, and the interface: a module from `ContrastRows` to a loss."""

    second_views = "none"  # or "tail", or "all"
    default_temperature = 0.07

    def __init__(self, config: Config, width: int, classes: int) -> None:
        super().__init__()
        self.temperature = config.temperature or self.default_temperature

    def forward(self, rows: ContrastRows) -> Tensor:
        return rows.features.new_zeros(())


class Projected(Contrastive):
    second_views = "all"

    def __init__(self, config: Config, width: int, classes: int) -> None:
        super().__init__(config, width, classes)
        hidden = config.neck_width or width
        self.projection = nn.Sequential(nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, PROJECTED))

    def embed(self, rows: ContrastRows) -> Tensor:
        return F.normalize(self.projection(rows.features).float())


class Pascl(Projected):
    """Supervised contrast in which common classes play no part (partial) and outliers are only negatives (asymmetric).

    Wang et al., "Partial and Asymmetric Contrastive Learning for Out-of-Distribution Detection in Long-Tailed
    Recognition", ICML 2022.
    """

    def __init__(self, config: Config, width: int, classes: int) -> None:
        super().__init__(config, width, classes)
        self.tail_only, self.asymmetric = config.partial, config.asymmetric
        self.second_views = "tail" if config.partial else "all"

    def members(self, rows: ContrastRows) -> tuple[Tensor, Tensor]:
        """The rows that take part, and those of them that are anchors."""
        outlier = rows.labels == OUTLIER
        members = rows.valid & (rows.tail | outlier) if self.tail_only else rows.valid
        return members, members & ~outlier if self.asymmetric else members

    def forward(self, rows: ContrastRows) -> Tensor:
        z = self.embed(rows)
        members, anchors = self.members(rows)
        others = members & ~torch.eye(len(z), dtype=torch.bool, device=z.device)
        return target_loss(_similar(z, z, self.temperature), others, rows.labels[:, None] == rows.labels, anchors)


class SupCon(Pascl):
    """Every known view is an anchor; outliers play no part. Khosla et al., "Supervised Contrastive Learning", 2020."""

    def __init__(self, config: Config, width: int, classes: int) -> None:
        super().__init__(config, width, classes)
        self.second_views = "all"

    def members(self, rows: ContrastRows) -> tuple[Tensor, Tensor]:
        known = rows.valid & (rows.labels != OUTLIER)
        return known, known


class Queued(Projected):
    """Contrast against the batch and a queue of earlier views, which stands in for a momentum encoder."""

    queue: Tensor
    queue_labels: Tensor
    queue_length = 1024

    def __init__(self, config: Config, width: int, classes: int) -> None:
        super().__init__(config, width, classes)
        self.register_buffer("queue", torch.zeros(self.queue_length, PROJECTED))
        self.register_buffer("queue_labels", torch.full((self.queue_length,), OUTLIER))

    def compare(self, rows: ContrastRows) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Similarities to batch and queue, the candidates and the same-class ones among them, and the anchors."""
        z = self.embed(rows)
        own_labels = torch.where(rows.valid, rows.labels, OUTLIER)
        keys, labels = torch.cat([z, self.queue]), torch.cat([own_labels, self.queue_labels])
        self.queue.copy_(keys.detach()[: self.queue_length])
        self.queue_labels.copy_(labels[: self.queue_length])
        candidates = (labels != OUTLIER) & ~torch.eye(len(z), len(keys), dtype=torch.bool, device=z.device)
        same_class = candidates & (rows.labels[:, None] == labels)
        return _similar(z, keys, self.temperature), candidates, same_class, own_labels != OUTLIER


class Kcl(Queued):
    """Positives are the other view and at most 6 more of the class, so that large classes pull no harder.

    Kang et al., "Exploring Balanced Feature Spaces for Representation Learning", ICLR 2021.
    """

    positives = 6

    def forward(self, rows: ContrastRows) -> Tensor:
        similarities, candidates, same_class, anchors = self.compare(rows)
        other_view = F.pad(rows.images[:, None] == rows.images, (0, self.queue_length))
        more = same_class & ~other_view
        return target_loss(similarities, candidates, other_view | (more & (more.cumsum(1) <= self.positives)), anchors)


class Paco(Queued):
    """One softmax over z + log π and all similarities; the target is 1 on the class and α = 0.05 on each of its views.

    Cui et al., "Parametric Contrastive Learning", ICCV 2021. There it is the whole loss; here it is added to `loss`.
    """

    default_temperature = 0.2
    alpha = 0.05

    def forward(self, rows: ContrastRows) -> Tensor:
        similarities, candidates, same_class, anchors = self.compare(rows)
        logits = rows.adjusted_logits
        true_class = rows.labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
        return target_loss(
            torch.cat([logits, similarities], 1),
            torch.cat([torch.ones_like(true_class), candidates], 1),
            torch.cat([true_class.float(), self.alpha * same_class], 1),
            anchors,
        )


class DroLt(Contrastive):
    """Per class, -log softmax over the batch's images of -(‖f - μ_k‖ + ε_k [y = k]) / t, with a learned ε ≥ 0.

    Samuel and Chechik, "Distributional Robustness Loss for Long-tail Learning", ICCV 2021. The centroids μ are
    running means.
    """

    default_temperature = 1.0
    centroids: Tensor
    seen: Tensor

    def __init__(self, config: Config, width: int, classes: int) -> None:
        super().__init__(config, width, classes)
        self.margins = nn.Parameter(torch.ones(classes))
        self.register_buffer("centroids", torch.zeros(classes, width))
        self.register_buffer("seen", torch.zeros(classes, 1))

    def forward(self, rows: ContrastRows) -> Tensor:
        features = rows.features.float()
        member = rows.valid & (torch.arange(len(self.margins), device=features.device)[:, None] == rows.labels)
        with torch.no_grad():
            added = member.sum(1, keepdim=True)
            self.seen.copy_(self.seen.clamp_max(50) + added)
            self.centroids += (member.float() @ features - added * self.centroids) / self.seen.clamp_min(1)
        distances = torch.cdist(self.centroids, features) + self.margins.clamp_min(0)[:, None] * member
        return target_loss(-distances / self.temperature, member.any(0).expand_as(member), member, member.any(1))


def _similar(z: Tensor, keys: Tensor, temperature: float) -> Tensor:
    with Hardware(z.device).mixed_precision(False):  # bf16 is too coarse at a low temperature
        return z @ keys.T / temperature


CONTRASTIVE: dict[str, type[Contrastive]] = {
    "pascl": Pascl,
    "none": Contrastive,
    "supcon": SupCon,
    "kcl": Kcl,
    "paco": Paco,
    "dro-lt": DroLt,
}
