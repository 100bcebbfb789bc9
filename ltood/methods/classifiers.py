"""`classifier`: stage 2, which names the images that the gate accepts. The main branch never changes here.

Unless said otherwise, from Kang et al., "Decoupling Representation and Classifier for Long-Tailed Recognition", 2020.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ltood.config import Config
from ltood.data.store import Inputs
from ltood.gate.scores import MainOutput
from ltood.gate.whitening import Whitening
from ltood.methods.losses import effective_number
from ltood.network.branch import Branch, class_means, features_of

UNLIKELY = -50.0  # the logit of a class that a search did not return


class FittingSet(NamedTuple):
    """What a classifier is fitted on."""

    main: Branch
    inputs: Inputs
    labels: Tensor
    tune: Callable[..., None]  # trains some weights of a branch on inputs; keywords change settings


class Classifier(nn.Module):
    """`main`, stage 1's own classifier, and the interface."""

    choices: Sequence[Any] = ()  # for a setting that is chosen on held-out images; the first wins a tie
    uses_images = False  # whether it searches the training images

    def __init__(self, config: Config, main: Branch) -> None:
        super().__init__()
        self.config, self.classes = config, len(main.log_prior)

    def fit(self, given: FittingSet) -> None:
        """Learn from the training images."""

    def choose(self, choice: Any) -> None:
        """Take one of `choices`."""

    def describe(self, choice: Any, accuracies: list[float]) -> str:
        """A line for the log, given the held-out balanced accuracy of every choice."""
        return f"Stage 2 chose {choice} for {self.config.classifier}: held-out balanced accuracy {max(accuracies):.1%}."

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        return output.logits


class Offset(nn.Module):
    """A classifier with constants added to its logits."""

    offsets: Tensor

    def __init__(self, classifier: nn.Module, offsets: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("offsets", offsets)

    def forward(self, features: Tensor) -> Tensor:
        return self.classifier(features) + self.offsets


class Discriminant(nn.Module):
    """Cosine to the class means of whitened trunk features. It needs no steps, so it is steady on tiny classes."""

    directions: Tensor
    scale = 16.0

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.whitening = Whitening(width)
        self.register_buffer("directions", torch.zeros(classes, width))

    def fit(self, features: Tensor, labels: Tensor) -> None:
        means = class_means(features, labels, len(self.directions))
        self.whitening.fit(features, labels, means, shrinkage=0.1)
        self.directions.copy_(F.normalize(self.whitening(means)))

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * F.normalize(self.whitening(features)) @ self.directions.T


class Auxiliary(Classifier):
    """PASCL's auxiliary branch: copies of the norm layers and the classifier, tuned with CE(z + log π)."""

    tuned: Tensor

    def __init__(self, config: Config, main: Branch) -> None:
        super().__init__(config, main)
        self.choices = () if config.aux_as_published else (True, False)
        self.branch = main.twin()
        offsets = torch.zeros_like(main.log_prior) if config.aux_as_published else -main.log_prior
        self.branch.classifier = Offset(self.branch.classifier, offsets)
        self.discriminant = Discriminant(main.width, self.classes) if config.discriminant else None
        self.register_buffer("tuned", torch.tensor(True))

    def fit(self, given: FittingSet) -> None:
        given.tune(self.branch, self.branch.own_parameters(), given.inputs, loss="logit-adjusted")
        if self.discriminant is not None:
            self.discriminant.fit(given.inputs[:].to(self.branch.device), given.labels)

    def choose(self, choice: bool) -> None:
        self.tuned.fill_(choice)

    def describe(self, choice: bool, accuracies: list[float]) -> str:
        kept = "tuned branch" if choice else "untuned copy"
        return (
            f"Stage 2 took held-out balanced accuracy from {accuracies[1]:.1%} to {accuracies[0]:.1%}; kept the {kept}."
        )

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        untuned = output.logits + self.branch.classifier.get_buffer("offsets")
        logits = torch.where(self.tuned, self.branch(inputs), untuned)
        if self.discriminant is not None:
            logits = (logits + self.discriminant(inputs)) / 2
        # As in the gate: a class learnt from few images fits new ones less well than it should.
        return logits + self.config.rare_bonus / (output.index.counts + 1)


class Crt(Classifier):
    """A new linear classifier, trained on class-balanced batches."""

    def __init__(self, config: Config, main: Branch) -> None:
        super().__init__(config, main)
        self.linear = nn.Linear(main.width, self.classes)

    def fit(self, given: FittingSet) -> None:
        self.train_linear(list(self.linear.parameters()), given, "class")

    def train_linear(self, trained: list[nn.Parameter], given: FittingSet, sampler: str, rate: float = 1e-3) -> None:
        bare = Branch(self.config.changed(neck_width=0), 1, self.classes).to(given.main.device)
        bare.classifier = self.linear
        features = features_of(given.main, given.inputs).cpu()
        rate /= float(features.std().clamp_min(1e-3))  # larger features need smaller weights
        changes = {"loss": "ce", "sampler": sampler, "optimizer": "adamw", "lr": rate}
        given.tune(bare, trained, features, **changes)

    def start_from_stage1(self, given: FittingSet) -> None:
        """Take stage 1's linear classifier. A cosine one has no norms to correct, so a plain one is trained instead."""
        if isinstance(given.main.classifier, nn.Linear):
            self.linear.load_state_dict(given.main.classifier.state_dict())
        else:
            self.train_linear(list(self.linear.parameters()), given, "instance")

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        return self.linear(output.features)


class TauNorm(Crt):
    """z_k = w_k·f / ‖w_k‖^τ with no bias; τ from 0 to 2."""

    tau: Tensor
    choices = tuple(step / 10 for step in range(21))

    def __init__(self, config: Config, main: Branch) -> None:
        super().__init__(config, main)
        self.register_buffer("tau", torch.zeros(()))

    def fit(self, given: FittingSet) -> None:
        self.start_from_stage1(given)

    def choose(self, choice: float) -> None:
        self.tau.fill_(choice)

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        weight = self.linear.weight
        return F.linear(output.features, weight / weight.norm(dim=1, keepdim=True).clamp_min(1e-6) ** self.tau)


class _ClassScales(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.scales = nn.Parameter(torch.ones(classes))

    def forward(self, weight: Tensor) -> Tensor:
        return weight * self.scales.view(-1, *[1] * (weight.ndim - 1))


class Lws(Crt):
    """z_k = s_k (w_k·f + b_k); only s trains, on class-balanced batches."""

    def fit(self, given: FittingSet) -> None:
        self.start_from_stage1(given)
        scaling = _ClassScales(self.classes).to(given.main.device)
        for name in ("weight", "bias"):
            parametrize.register_parametrization(self.linear, name, scaling)
        self.train_linear([scaling.scales], given, "class", rate=1e-2)
        for name in ("weight", "bias"):
            parametrize.remove_parametrizations(self.linear, name)


class Ncm(Classifier):
    """z_k = -‖g - c_k‖², with g the centred feature at length 1 and c_k its class mean."""

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        distances, classes = output.index.searches["centred"](F.normalize(output.features - output.index.centre), 256)
        return torch.full_like(output.logits, UNLIKELY).scatter(1, classes, -distances)


class Knn(Classifier):
    """The nearest training images vote with exp(cos / 0.07) / n_k. Wu et al., CVPR 2018, with the prior removed."""

    uses_images = True

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        cosines, rows = output.index.cosines("images", output.features, self.config.neighbours)
        classes = output.index.labels[rows]
        votes = (cosines / 0.07).softmax(1) / output.index.counts[classes]
        tally = torch.zeros_like(output.logits).scatter_add(1, classes, votes / votes.sum(1, keepdim=True))
        return (tally + 1e-3 / self.classes).log()


class PriorCalibrated(Classifier):
    """z - log π - ρ log(E_k / max E), for the prior π left in stage 1's logits and effective class sizes E(β).

    Inspired by Zhang et al., Pattern Recognition 133, 2023.
    """

    offsets: Tensor
    choices = tuple((step / 10, beta) for step in range(11) for beta in (0.9, 0.99, 0.999, 0.9999))

    def __init__(self, config: Config, main: Branch) -> None:
        super().__init__(config, main)
        self.register_buffer("offsets", -main.log_prior)

    def fit(self, given: FittingSet) -> None:
        self.counts, self.log_prior = torch.bincount(given.labels), given.main.log_prior.cpu()

    def choose(self, choice: tuple[float, float]) -> None:
        rho, beta = choice
        sizes = effective_number(self.counts, beta)
        self.offsets.copy_(-self.log_prior - rho * (sizes / sizes.max()).log())

    def forward(self, inputs: Tensor, output: MainOutput) -> Tensor:
        return output.logits + self.offsets


CLASSIFIERS: dict[str, type[Classifier]] = {
    "auxiliary": Auxiliary,
    "main": Classifier,
    "crt": Crt,
    "ncm": Ncm,
    "knn": Knn,
    "tau-norm": TauNorm,
    "lws": Lws,
    "prior-calibrated": PriorCalibrated,
}
