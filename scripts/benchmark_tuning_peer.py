"""The second peer: a plain timm fine-tune of the same backbone with class-balanced sampling, for so many steps.

    python scripts/benchmark_tuning_peer.py DATA STEPS

It uses nothing from ltood. Cells are balanced accuracy, and the AUROC of two detectors on each unknown set.
It also prints the time of a step, to find the number of steps that takes as long as `ltood train`.
"""

import argparse
import math
import time
from pathlib import Path

import timm
import torch
from common import print_header, print_row
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from timm_baseline import BACKBONE, DEVICE, Files, amp
from torch.utils.data import DataLoader, WeightedRandomSampler

SIZE, BATCH, RATE = 112, 32, 4e-5


def listed(folder: Path, classes: list[str], training: bool = False) -> Files:
    paths = sorted(folder.rglob("*.jpg"))
    labels = [classes.index(path.parent.name) if path.parent.name in classes else -1 for path in paths]
    files = Files(list(map(str, paths)), labels, training)
    files.transform = timm.data.create_transform(SIZE, training, scale=(0.65, 1), hflip=0, color_jitter=0, crop_pct=1)
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("steps", type=int)
    args = parser.parse_args()
    torch.manual_seed(0)
    classes = sorted(folder.name for folder in (args.data / "train").iterdir())
    network = timm.create_model(BACKBONE, pretrained=True, img_size=SIZE, num_classes=len(classes)).to(DEVICE)
    train = listed(args.data / "train", classes, training=True)
    labels = torch.tensor(train.labels)
    sampler = WeightedRandomSampler((1 / labels.bincount())[labels].tolist(), args.steps * BATCH)
    body = [weight for name, weight in network.named_parameters() if not name.startswith("head.")]
    optimizer = torch.optim.AdamW([{"params": body}, {"params": network.head.parameters()}], fused=True)
    start = time.perf_counter()
    for step, (images, targets) in enumerate(DataLoader(train, BATCH, sampler=sampler), 1):
        progress = step / args.steps
        for group, rate in zip(optimizer.param_groups, (RATE, 2e-3)):
            group["lr"] = rate * min(1, progress / 0.1) * (1 + math.cos(math.pi * progress)) / 2
        with amp():
            loss = torch.nn.functional.cross_entropy(network(images.to(DEVICE)), targets.to(DEVICE))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"{args.data.name}: a step took {(time.perf_counter() - start) / args.steps:.2f} s", flush=True)

    def logits(files: Files) -> torch.Tensor:
        with torch.inference_mode(), amp():
            return (
                torch.cat([network.eval()(images.to(DEVICE)) for images, _ in DataLoader(files, BATCH)]).float().cpu()
            )

    known = logits(test := listed(args.data / "test", classes))
    print_header("data", "balanced", "energy", "MSP")
    for folder in sorted((args.data / "ood").iterdir()):
        both = torch.cat([known, logits(listed(folder, []))])
        truth = torch.arange(len(both)) >= len(known)
        aurocs = [float(roc_auc_score(truth, -score)) for score in (both.logsumexp(1), both.softmax(1).amax(1))]
        print_row([folder.name, float(balanced_accuracy_score(test.labels, known.argmax(1))), *aurocs])


if __name__ == "__main__":
    main()
