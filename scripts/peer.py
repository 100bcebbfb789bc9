"""What users would build instead: class-weighted logistic regression and pytorch-ood, on the same frozen features."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_ood import detector
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import ltood
from ltood.bank import read_bank, unlabelled
from ltood.data.files import ImageFiles
from ltood.data.labelled import read_labelled


def run_peer(model: ltood.Model, data: Path, sets: list[Path]) -> dict[str, tuple[float, list[float]]]:
    """Balanced accuracy and each set's AUROC, for each detector."""
    trunk = model.members[0].trunk
    train, test = (read_bank(trunk, read_labelled(data / part), {}, part) for part in ("train", "test"))
    unknown = [read_bank(trunk, unlabelled(ImageFiles([folder])), {}, folder.name).inputs[:] for folder in sets]
    features, labels, known = train.inputs[:], train.labels(model.classes), test.inputs[:]
    linear = LogisticRegression(class_weight="balanced", max_iter=2000).fit(features, labels)
    accuracy = balanced_accuracy_score(test.labels(model.classes), linear.predict(known))
    weight, bias = torch.tensor(linear.coef_).float(), torch.tensor(linear.intercept_).float()

    def on_features(method: Any) -> Callable[[torch.Tensor], torch.Tensor]:
        method.fit_features(features, labels)
        return method.predict_features

    scorers = {
        "relative Mahalanobis": on_features(detector.RMD(None)),
        "Mahalanobis": on_features(detector.Mahalanobis(None)),
        "kNN": on_features(detector.KNN(None)),
        "ViM": on_features(detector.ViM(None, d=features.shape[1] // 2, w=weight, b=bias)),
        "energy": lambda x: detector.EnergyBased.score(x @ weight.T + bias),
        "MSP": lambda x: detector.MaxSoftmax.score(x @ weight.T + bias),
    }
    results = {}
    for name, score in scorers.items():
        familiar = score(known).flatten()
        aurocs = [
            roc_auc_score([0] * len(known) + [1] * len(x), torch.cat([familiar, score(x).flatten()])) for x in unknown
        ]
        results[f"peer, {name}"] = (float(accuracy), aurocs)
    return results
