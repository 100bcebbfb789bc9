from math import exp, log

import pytest
import torch

from ltood.config import Config
from ltood.methods import losses
from ltood.methods.samplers import SAMPLERS
from ltood.training.batches import Batches
from ltood.training.stage1 import train_main_branch

COUNTS = torch.tensor([81.0, 16.0, 1.0])


def value(name, logits, label, **settings):
    return float(
        losses.LOSSES[name].per_image(torch.tensor([logits]), torch.tensor([label]), COUNTS, Config(**settings))
    )


def test_worked_cases():
    even = [0.0, 0.0, 0.0]
    assert value("ce", even, 1) == pytest.approx(log(3))
    assert value("focal", even, 1) == pytest.approx(4 / 9 * log(3))
    assert value("balanced-softmax", even, 1) == pytest.approx(log(98 / 16))
    assert value("logit-adjusted", even, 1, tau=0.5) == pytest.approx(log(14 / 4))
    # The margin of a class with 16 images is 0.5 / 2; the cosine is 8 / 16.
    assert value("ldam", [0.0, 8.0, 4.0], 1) == pytest.approx(log(2 + exp(-7.5)))


def test_equalization_drops_only_rare_wrong_classes():
    torch.manual_seed(0)
    labels, counts = torch.full((4000,), 2), torch.tensor([81.0, 2.0, 1.0])
    found = losses.equalization(torch.zeros(4000, 3), labels, counts, Config()).exp().round()
    assert set(found.tolist()) == {2, 3}
    assert (found == 2).float().mean() == pytest.approx(0.9, abs=0.02)


def test_class_weights():
    def ratios(progress=0.0, counts=COUNTS, **settings):
        weights = losses.class_weights(Config(**settings), counts, progress)
        assert float(weights @ counts) == pytest.approx(float(counts.sum()))
        return (weights[-1] / weights).tolist()

    assert ratios(loss="weighted") == pytest.approx([81, 16, 1])
    assert ratios(loss="class-balanced", counts=torch.tensor([1e4, 1.0])) == pytest.approx([6321.4, 1], rel=1e-3)
    assert ratios(0.7, loss="ldam", defer=0.8) == [1, 1, 1]
    assert ratios(0.8, loss="ldam", defer=0.8) == ratios(loss="class-balanced")


def test_equal_logits_give_an_exposure_loss_of_log_c():
    assert float(losses.outlier_exposure(torch.full((5, 7), 3.0))) == pytest.approx(log(7))


@pytest.mark.parametrize(
    ("name", "chances"),
    [("instance", [0.9, 0.1]), ("class", [0.5, 0.5]), ("sqrt", [0.75, 0.25]), ("progressive", [0.7, 0.3])],
)
def test_samplers(name, chances):
    labels = torch.repeat_interleave(torch.tensor([3600, 400]))
    assert SAMPLERS[name](torch.tensor([9.0, 1.0]), 0.5).tolist() == pytest.approx(chances)
    middle = Batches(Config(sampler=name, batch_size=4000, epochs=3), torch.zeros(4000, 1), labels, 0)[1]
    assert float(middle["labels"].float().mean()) == pytest.approx(chances[1], abs=0.02)
    assert (middle["counts"] / 4000).tolist() == pytest.approx(chances)


@pytest.mark.parametrize(
    ("settings", "log_odds"),
    [
        ({"loss": "ce"}, log(9)),
        ({"loss": "ce", "sampler": "sqrt"}, log(3)),
        ({"loss": "ce", "sampler": "class"}, 0),
        ({"loss": "logit-adjusted"}, 0),
        ({"loss": "balanced-softmax", "sampler": "class"}, 0),
        ({"loss": "weighted", "sampler": "sqrt"}, 0),
        ({"loss": "class-balanced", "sampler": "progressive"}, 0),
        ({"loss": "logit-adjusted", "resample": "over", "sampler": "sqrt"}, 0),
    ],
)
def test_the_prior_is_corrected_once(settings, log_odds):
    """With features that say nothing, the logits are the prior that is left."""
    config = Config(
        head="linear", neck_width=0, contrastive="none", steps=150, lr=0.01, weight_decay=0, tau=1, **settings
    )
    labels = torch.repeat_interleave(torch.tensor([360, 40]))
    branch, _ = train_main_branch(config, torch.zeros(400, 2), labels, None, None, 0, torch.device("cpu"), "")
    assert float(-branch(torch.zeros(1, 2)).diff().detach()) == pytest.approx(log_odds, abs=0.15)
    assert float(-branch.log_prior.diff()) == pytest.approx(log_odds, abs=0.05)
