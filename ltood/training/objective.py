"""The loss of one batch. Both stages use it: stage 2 is the classification term alone."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltood.data.augmentation import augmented
from ltood.methods.augmenters import AUGMENTERS
from ltood.methods.contrastive import Contrastive, ContrastRows
from ltood.methods.losses import LOSSES, outlier_exposure
from ltood.network.backbone import Backbone
from ltood.network.branch import Branch
from ltood.system import distributed
from ltood.system.device import Hardware
from ltood.training.batches import Batch, Batches


class Objective(nn.Module):
    """Classification + outlier exposure + the contrastive term. `backbone` is None when the inputs are features."""

    def __init__(
        self, batches: Batches, branch: Branch, backbone: Backbone | None, contrastive: Contrastive | None = None
    ) -> None:
        super().__init__()
        self.config, self.batches = batches.config, batches
        self.backbone, self.branch, self.contrastive = backbone, branch, contrastive
        self.augmenter = AUGMENTERS[self.config.augment](batches, backbone)
        self.rotation = nn.Linear(branch.width, 4) if self.config.rotation_weight else None
        batches.amend = self.augmenter.amend

    def before_epoch(self, epoch: int) -> None:
        if self.backbone is not None:
            self.eval()
            with torch.no_grad(), Hardware(self.branch.device).mixed_precision():
                self.augmenter.before_epoch(self.backbone, self.branch, epoch)
        self.train()

    def forward(self, batch: Batch) -> Tensor:
        config, rows = self.config, len(batch["labels"])
        if self.backbone is None:
            embedded = self.augmenter.plain(batch["inputs"], batch)
        else:
            images = augmented(batch["inputs"], batch["draws"], config)
            embedded = self.augmenter(self.backbone, self.branch, images, batch)
            embedded = embedded._replace(
                features=distributed.whole_batch(embedded.features, rows),
                loss=embedded.loss + self._rotation_loss(self.backbone, images, batch["turns"]),
            )
        # Known images and outliers pass every BatchNorm together: that is mixture BN.
        features = self.branch.neck(embedded.features)
        logits = self.branch.classifier(features).float()

        classified = logits.index_select(0, embedded.rows)
        per_image = LOSSES[config.loss].per_image(classified, embedded.labels, batch["counts"], config)
        weights = embedded.shares * batch["weights"][embedded.labels]
        loss = embedded.loss + (weights * per_image).sum() / embedded.shares.sum()
        if self.batches.outlier_size:
            loss = loss + config.outlier_weight * outlier_exposure(logits[rows - self.batches.outlier_size : rows])
        if self.contrastive is not None:
            log_prior = (batch["counts"] / batch["counts"].sum()).log()
            marks = (batch[name] for name in ("labels", "images", "valid", "tail"))
            contrasted = ContrastRows(features[:rows], logits[:rows] + log_prior, *marks)
            loss = loss + config.contrastive_weight * self.contrastive(contrasted)
        return loss

    def _rotation_loss(self, backbone: Backbone, images: Tensor, turns: Tensor) -> Tensor | float:
        """Self-supervision: tell by how many right angles each image was turned. Gidaris et al., ICLR 2018."""
        if self.rotation is None:
            return 0.0
        own = turns[distributed.own_share()]
        every_turn = torch.stack([images[: len(own)].rot90(turn, (2, 3)) for turn in range(4)])
        features = backbone(every_turn[own, torch.arange(len(own), device=own.device)])
        guesses = self.rotation(distributed.whole_batch(features, len(turns)))
        return self.config.rotation_weight * F.cross_entropy(guesses.float(), turns)
