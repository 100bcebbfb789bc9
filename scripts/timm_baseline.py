"""The plain timm loops that the speed benchmark compares with. They use nothing from ltood.

python scripts/timm_baseline.py IMAGE...
"""

import sys
from collections.abc import Sequence
from typing import Any

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Files(Dataset):
    def __init__(self, paths: Sequence[str], labels: Sequence[int], training: bool) -> None:
        self.paths, self.labels = paths, labels
        self.transform = timm.data.create_transform(224, is_training=training, interpolation="bicubic")

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.labels[row]


def create(classes: int) -> Any:
    return timm.create_model(BACKBONE, pretrained=True, img_size=224, num_classes=classes).to(DEVICE)


def amp() -> torch.autocast:
    return torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")


@torch.inference_mode()
def classify(network: Any, paths: Sequence[str], workers: int) -> list[int]:
    size = 16 if DEVICE == "cpu" else 128
    loader = DataLoader(Files(paths, [0] * len(paths), False), size, num_workers=workers, pin_memory=DEVICE == "cuda")
    with amp():
        return [label for images, _ in loader for label in network.eval()(images.to(DEVICE)).argmax(1).tolist()]


def finetune(paths: Sequence[str], labels: Sequence[int], epochs: int, batch: int, workers: int) -> None:
    network = create(max(labels) + 1).train()
    optimizer = torch.optim.AdamW(network.parameters(), 2e-5)
    files = Files(paths, labels, True)
    loader = DataLoader(
        files, batch, True, num_workers=workers, drop_last=True, pin_memory=True, persistent_workers=True
    )
    for images, targets in (batch for _ in range(epochs) for batch in loader):
        with amp():
            loss = torch.nn.functional.cross_entropy(network(images.to(DEVICE, non_blocking=True)), targets.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    loss.item()  # waits for the GPU


if __name__ == "__main__":
    print(classify(create(100), sys.argv[1:], workers=0))
