"""`augment`: methods that give rare classes more variety. They need a backbone that trains."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from ltood.data.augmentation import box_mask
from ltood.data.store import Inputs
from ltood.errors import LtoodError
from ltood.methods.operations import distort
from ltood.network.backbone import Backbone
from ltood.network.branch import Branch, in_chunks

Batch = dict[str, Tensor]


class Batches(Protocol):
    """What an augmenter is told of the training run."""

    inputs: Inputs
    labels: Tensor
    counts: Tensor
    seed: int
    size: int
    classified: int
    steps: int


class Embedded(NamedTuple):
    """A batch after the backbone, with what to classify: row `rows[i]` counts as `labels[i]`, by `shares[i]`."""

    features: Tensor
    rows: Tensor
    labels: Tensor
    shares: Tensor
    loss: Tensor | float = 0.0

    def extended(self, features: Tensor, labels: Tensor) -> "Embedded":
        rows = len(self.features) + torch.arange(len(labels), device=labels.device)
        added = (features, rows, labels, self.shares.new_ones(len(labels)))
        features, rows, labels, shares = (torch.cat(pair) for pair in zip(self[:4], added))
        return Embedded(features, rows, labels, shares, self.loss)


class Augmenter(nn.Module):
    """`none`, and the interface."""

    fixed_shapes = True  # False opts out of CUDA-graph capture
    in_parts = True  # False if the backbone must take each batch whole

    def __init__(self, batches: Batches, backbone: Backbone | None) -> None:
        super().__init__()
        self.batches = batches

    def before_epoch(self, backbone: Backbone, branch: Branch, epoch: int) -> None:
        """Look at the model between epochs."""

    def amend(self, batch: Batch, rng: np.random.Generator, step: int) -> None:
        """Change a batch before it goes to the device. A change to the class mix goes into its counts too."""

    def forward(self, backbone: Backbone, branch: Branch, images: Tensor, batch: Batch) -> Embedded:
        return self.plain(backbone(images), batch)

    def plain(self, features: Tensor, batch: Batch) -> Embedded:
        rows = torch.arange(self.batches.classified, device=features.device)
        return Embedded(features, rows, batch["labels"][: len(rows)], features.new_ones(len(rows)))


class Curriculum(Augmenter):
    """Each class has a level L from 0 to 10, and half its images get L random distortions of strength L/30.

    Before each epoch L rises if more than 60% of 10 (l + 1) images are right at every l ≤ L, and falls otherwise.
    Ahn, Ko and Yun, "CUDA: Curriculum of Data Augmentation for Long-Tailed Recognition", ICLR 2023.
    """

    levels: Tensor
    top_level, samples, pass_mark, chance = 10, 10, 0.6, 0.5

    def __init__(self, batches: Batches, backbone: Backbone | None) -> None:
        super().__init__(batches, backbone)
        self.register_buffer("levels", torch.zeros(len(batches.counts), dtype=torch.long))
        self.members = batches.labels.argsort(stable=True).split(batches.counts.long().tolist())
        self.fixed_shapes = False  # the thread that builds batches reads `levels` from the device

    def before_epoch(self, backbone: Backbone, branch: Branch, epoch: int) -> None:
        rng = np.random.default_rng([self.batches.seed, epoch, 2])
        levels = self.levels.cpu()
        passed = torch.ones_like(levels, dtype=torch.bool)
        for level in range(int(levels.max()) + 1):
            for label in (passed & (levels >= level)).nonzero()[:, 0].tolist():
                rows = torch.from_numpy(rng.choice(self.members[label].numpy(), self.samples * (level + 1)))
                pixels = _distorted(self.batches.inputs[rows], [level] * len(rows), rng)
                logits = [branch.classifier(branch.neck(backbone(chunk))) for chunk in in_chunks(pixels, branch.device)]
                passed[label] = (torch.cat(logits).argmax(1) == label).sum() > self.pass_mark * len(rows)
        self.levels.copy_((levels + 2 * passed - 1).clamp(0, self.top_level))

    def amend(self, batch: Batch, rng: np.random.Generator, step: int) -> None:
        labels = batch["labels"]
        levels = self.levels.cpu()[labels] * (labels >= 0) * torch.from_numpy(rng.random(len(labels)) < self.chance)
        batch["inputs"] = _distorted(batch["inputs"], levels.tolist(), rng)


def _distorted(pixels: Tensor, levels: list[int], rng: np.random.Generator) -> Tensor:
    images = pixels.permute(0, 2, 3, 1).numpy().copy()
    for row in np.flatnonzero(levels):
        images[row] = distort(Image.fromarray(images[row]), levels[row], rng)
    return torch.from_numpy(images).permute(0, 3, 1, 2)


class Cmo(Augmenter):
    """In half the batches, paste a box of area 1 - λ from class-balanced images; the loss is λ L(y) + (1 - λ) L(y').

    Park et al., "The Majority Can Help the Minority", CVPR 2022.
    """

    chance, quiet_share = 0.5, 0.015
    mean_pasted = 0.3194  # E[(s - s²/4)²] for s = √U: the mean area of a box that the edges cut off

    def amend(self, batch: Batch, rng: np.random.Generator, step: int) -> None:
        batches, size = self.batches, self.batches.size
        active = self.quiet_share <= step / batches.steps < 1 - self.quiet_share
        weights = (1 / batches.counts)[batches.labels].double().numpy()
        donors = torch.from_numpy(rng.choice(len(weights), size, p=weights / weights.sum()))
        side = math.sqrt(rng.random()) * (active and rng.random() < self.chance)
        batch["pasted"], batch["pasted_labels"] = batches.inputs[donors], batches.labels[donors]
        batch["box"] = box_mask(torch.from_numpy(rng.random((size, 2))), side, batch["inputs"].shape[-1])
        share = active * self.chance * self.mean_pasted * size / batches.classified
        batch["counts"] = batch["counts"].lerp(batch["counts"].mean(), share)

    def forward(self, backbone: Backbone, branch: Branch, images: Tensor, batch: Batch) -> Embedded:
        size = self.batches.size
        mixed = torch.where(batch["box"], batch["pasted"] / 255, images[:size])
        plain = self.plain(backbone(torch.cat([mixed, images[size:]])), batch)
        pasted = batch["box"].float().mean((1, 2, 3))
        return Embedded(
            plain.features,
            torch.cat([plain.rows, plain.rows[:size]]),
            torch.cat([plain.labels, batch["pasted_labels"]]),
            torch.cat([1 - pasted, plain.shares[size:], pasted]),
        )


class FeatureMapAugmenter(Augmenter):
    """In the last fifth of stage 1, each image outside the largest fifth of the classes gets a synthetic twin."""

    fixed_shapes = in_parts = False
    start, common_share = 0.8, 0.2

    def __init__(self, batches: Batches, backbone: Backbone | None) -> None:
        super().__init__(batches, backbone)
        assert backbone is not None
        with torch.no_grad():
            maps = backbone.eval().maps(batches.inputs[:1].to(backbone.mean.device))
        if maps.ndim != 4 or maps.shape[1] != backbone.width:
            raise LtoodError("augment=ofa and augment=rsg need a convolutional backbone, such as a ResNet")
        counts = batches.counts
        self.common = torch.zeros_like(counts, dtype=torch.bool)
        self.common[counts.argsort(descending=True, stable=True)[: max(1, round(self.common_share * len(counts)))]] = (
            True
        )

    def amend(self, batch: Batch, rng: np.random.Generator, step: int) -> None:
        is_common = self.common[batch["labels"][: self.batches.size]]
        active = step >= self.start * self.batches.steps and bool(is_common.any())
        batch["donors"], batch["takers"] = is_common.nonzero()[:, 0], (~is_common & active).nonzero()[:, 0]
        batch["counts"] = batch["counts"] * (1 + (~self.common & active) * self.batches.size / self.batches.classified)


class Ofa(FeatureMapAugmenter):
    """Pool a rare image's class-specific positions with the generic ones of the common image it is most confused with.

    A position is specific where its class activation, scaled to [0, 1], passes 0.5. The backbone does not learn from
    the mix. After Chu et al., "Feature Space Augmentation for Long-Tailed Data", ECCV 2020.
    """

    def forward(self, backbone: Backbone, branch: Branch, images: Tensor, batch: Batch) -> Embedded:
        maps = backbone.maps(images)
        plain = self.plain(backbone.pool(maps), batch)
        takers, donors, size = batch["takers"], batch["donors"], self.batches.size
        if not len(takers):
            return plain
        labels = batch["labels"][:size]
        with torch.no_grad():
            vectors = maps[:size].flatten(2).mT.float()  # image, position, channel
            logits = branch.classifier(branch.neck.eval()(vectors.flatten(0, 1))).unflatten(0, (size, -1)).float()
            branch.neck.train()
            activation = logits[torch.arange(size), :, labels]
            donors = donors[logits[takers].mean(1)[:, labels[donors]].argmax(1)]
            share = torch.rand(len(takers), 1, device=maps.device)
            mixed = self.mix(vectors[takers], activation[takers], vectors[donors], activation[donors], share)
        return plain.extended(mixed, labels[takers])

    @staticmethod
    def mix(rare: Tensor, rare_activation: Tensor, common: Tensor, common_activation: Tensor, share: Tensor) -> Tensor:
        def pool(vectors: Tensor, activation: Tensor) -> Tensor:
            low, high = activation.aminmax(dim=1, keepdim=True)
            chosen = (activation >= (low + high) / 2)[..., None]
            return (vectors * chosen).sum(1) / chosen.sum(1)

        return pool(common, -common_activation).lerp(pool(rare, rare_activation), share)


class Rsg(FeatureMapAugmenter):
    """Before the last stage, add Conv(common map - its nearest centre) to a rare image's map; 15 centres per class.

    The centres and a same-class discriminator train with weight 0.1, the convolution with 0.01.
    Wang et al., "RSG: A Simple but Effective Module for Learning Imbalanced Datasets", CVPR 2021.
    """

    def __init__(self, batches: Batches, backbone: Backbone) -> None:
        super().__init__(batches, backbone)
        stages = getattr(backbone.network, "feature_info", [])
        if len(stages) < 2:
            raise LtoodError("augment=rsg needs a backbone with several stages, such as a ResNet")
        self.stage, width = stages[-2]["module"], stages[-2]["num_chs"]
        self.centres = nn.Parameter(0.1 * torch.randn(len(batches.counts), 15, width))
        self.assign = nn.Linear(width, 15)
        self.transform = nn.Conv2d(width, width, 3, padding=1)
        self.discriminator = nn.Sequential(
            nn.Conv2d(2 * width, 64, 3, padding=1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 2)
        )

    def forward(self, backbone: Backbone, branch: Branch, images: Tensor, batch: Batch) -> Embedded:
        labels, losses = batch["labels"][: self.batches.size], []

        def append_twins(module: nn.Module, inputs: Any, maps: Tensor) -> Tensor:
            twins, loss = self.generate(maps[: len(labels)].float(), labels, batch["takers"], batch["donors"])
            losses.append(loss)
            return torch.cat([maps, twins.to(maps.dtype)])

        with backbone.network.get_submodule(self.stage).register_forward_hook(append_twins):
            features = backbone(images)
        plain = self.plain(features[: len(images)], batch)._replace(loss=losses[0])
        return plain.extended(features[len(images) :], labels[batch["takers"]])

    def generate(self, maps: Tensor, labels: Tensor, takers: Tensor, donors: Tensor) -> tuple[Tensor, Tensor]:
        fixed = maps.detach()
        vectors, centres = fixed.flatten(2).mT, self.centres[labels]
        assignment = self.assign(vectors).softmax(-1)
        loss = 0.1 * (assignment * torch.cdist(vectors, centres).square()).sum(-1).mean()
        if not len(takers):
            verdicts = self.discriminator(torch.cat([fixed, fixed.roll(1, 0)], 1))
            return maps[:0], loss + 0.1 * F.cross_entropy(verdicts, (labels == labels.roll(1)).long())
        nearest = centres.detach().take_along_dim(assignment.argmax(-1, keepdim=True), 1)
        offsets = (vectors - nearest).mT.reshape(fixed.shape)
        donors = donors[torch.randint(len(donors), takers.shape, device=donors.device)]
        moved = self.transform(offsets[donors]).float()
        stretch = (moved.norm(dim=1) - offsets[donors].norm(dim=1)).abs().mean()
        turn = (1 - F.cosine_similarity(moved, offsets[takers])).mean()
        frozen = {name: weight.detach() for name, weight in self.discriminator.named_parameters()}
        verdicts = torch.func.functional_call(self.discriminator, frozen, torch.cat([moved, fixed[donors]], 1))
        likeness = F.cross_entropy(verdicts, torch.zeros_like(takers))
        return maps[takers] + moved.detach(), loss + 0.01 * (stretch + turn + likeness)


AUGMENTERS: dict[str, type[Augmenter]] = {
    "none": Augmenter,
    "curriculum": Curriculum,
    "cmo": Cmo,
    "ofa": Ofa,
    "rsg": Rsg,
}
