"""One trained network with its index: all that scoring needs. A model has one, an ensemble several."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ltood.config import Config
from ltood.gate.index import FeatureIndex
from ltood.gate.scorer import Scorer
from ltood.gate.scores import MainOutput
from ltood.methods.classifiers import CLASSIFIERS, Classifier
from ltood.network.branch import Branch
from ltood.network.trunk import Trunk


class Branches(nn.Module):
    """What the two stages train."""

    def __init__(self, main: Branch, auxiliary: Classifier) -> None:
        super().__init__()
        self.main, self.auxiliary = main, auxiliary


def main_output(main: Branch, index: FeatureIndex, inputs: Tensor) -> MainOutput:
    before_neck = main.before_neck(inputs)
    features = main.neck(before_neck)
    return MainOutput(features, main.classifier(features), index, before_neck)


def searches_images(config: Config) -> bool:
    """Whether a verdict needs the training images' features, and not only the class means."""
    return config.score == "knn" or CLASSIFIERS[config.classifier].uses_images


@dataclass(frozen=True, repr=False)
class Predictor:
    config: Config
    trunk: Trunk
    branches: Branches
    index: FeatureIndex
    scorer: Scorer
    softening: float  # logits are divided by it, so that confidence matches accuracy

    def main_output(self, inputs: Tensor) -> MainOutput:
        return main_output(self.branches.main, self.index, inputs)

    @torch.no_grad()
    def probabilities(self, inputs: Tensor, output: MainOutput) -> Tensor:
        return (self.branches.auxiliary(inputs, output) / self.softening).softmax(1)

    def description(self, output: MainOutput) -> Tensor:
        """Features for comparing new images with each other: the trunk's if it has any, as labels bent those least."""
        assert output.before_neck is not None
        return output.before_neck if self.trunk.gives_features else output.features
