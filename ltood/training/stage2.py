"""Stage 2: the classifier that names accepted images."""

from typing import Any

from torch import nn

from ltood.config import Config
from ltood.data.encoded import EncodedSet
from ltood.data.store import Inputs
from ltood.methods.classifiers import CLASSIFIERS, Classifier, FittingSet
from ltood.network.branch import Branch
from ltood.system.device import seeded
from ltood.training.batches import Batches
from ltood.training.loop import optimise
from ltood.training.objective import Objective

PLAIN = {
    "augment": "none",
    "defer": None,
    "tau": 1,
    "second_views": "tail",
    "sampler": "instance",
    "rotation_weight": 0,
}
PLAIN |= {"batch_size": 128, "warmup": 0, "average": 0, "backbone_lr": None, "layer_decay": 1, "clip_norm": None}


def train_classifier(config: Config, main: Branch, images: EncodedSet, seed: int) -> Classifier:
    labels = images.labels(images.classes())
    length = {
        "epochs": config.aux_epochs,
        "steps": config.aux_steps,
        "schedule": config.schedule.replace("step", "cosine"),
    }
    settings = PLAIN | length | {"lr": config.aux_lr, "weight_decay": config.aux_weight_decay}

    def tune(branch: Branch, trained: list[nn.Parameter], inputs: Inputs, **changes: Any) -> None:
        batches = Batches(config.changed(**settings | changes), inputs, labels, seed)
        optimise(Objective(batches, branch, branch.body), trained, "Stage 2")

    with seeded(seed):
        classifier = CLASSIFIERS[config.classifier](config, main).to(main.device)
        classifier.fit(FittingSet(main, images.inputs, labels, tune))
    return classifier.eval()
