"""What users would build instead: class-weighted logistic regression and pytorch-ood, on the same frozen features."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from pytorch_ood import detector
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from torch import Tensor

import ltood
from ltood.data.encoded import unlabelled
from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled


def run_peer(model: ltood.Model, data: Path, sets: list[Path]) -> dict[str, tuple[float, list[float]]]:
    """Balanced accuracy and each set's AUROC, for each detector."""
    trunk = model.predictors[0].trunk
    train, test = (trunk.read(read_labelled(data / part), {}, part) for part in ("train", "test"))
    unknown = [trunk.read(unlabelled(ImageFiles([folder])), {}, folder.name).inputs[:] for folder in sets]
    labels, results = train.labels(model.classes), {}
    mean, spread = train.inputs[:].mean(0), train.inputs[:].std(0)
    # The detectors are sensitive to how features are scaled, so the peer gets each usual way.
    scalings = {
        "raw": lambda x: x,
        "unit": lambda x: 16 * F.normalize(x),
        "standardised": lambda x: (x - mean) / spread,
    }
    for scaling, scale in scalings.items():
        features, known = scale(train.inputs[:]), scale(test.inputs[:])
        linear = LogisticRegression(class_weight="balanced", max_iter=2000).fit(features, labels)
        accuracy = float(balanced_accuracy_score(test.labels(model.classes), linear.predict(known)))
        for name, score in detectors(features, labels, linear).items():
            scores = [score(x).flatten() for x in (known, *map(scale, unknown))]
            aurocs = [roc_auc_score([0] * len(known) + [1] * len(x), torch.cat([scores[0], x])) for x in scores[1:]]
            results[f"peer, {scaling}, {name}"] = (accuracy, aurocs)
    return results


def detectors(features: Tensor, labels: Tensor, linear: LogisticRegression) -> dict[str, Callable[[Tensor], Tensor]]:
    weight, bias = torch.tensor(linear.coef_).float(), torch.tensor(linear.intercept_).float()

    def fitted(method: Any) -> Callable[[Tensor], Tensor]:
        method.fit_features(features, labels)
        return method.predict_features

    return {
        "relative Mahalanobis": fitted(detector.RMD(None)),
        "Mahalanobis": fitted(detector.Mahalanobis(None)),
        "kNN": fitted(detector.KNN(None)),
        "ViM": fitted(detector.ViM(None, d=features.shape[1] // 2, w=weight, b=bias)),
        "energy": lambda x: detector.EnergyBased.score(x @ weight.T + bias),
        "MSP": lambda x: detector.MaxSoftmax.score(x @ weight.T + bias),
    }
