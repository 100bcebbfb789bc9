import pytest
import torch
import torch.nn.functional as F
from sklearn.neighbors import NearestCentroid

from ltood.config import Config
from ltood.data.encoded import EncodedSet
from ltood.data.labelled import Example
from ltood.gate.index import FeatureIndex
from ltood.gate.scores import MainOutput
from ltood.network.branch import Branch
from ltood.training.stage2 import train_classifier

LABELS = torch.repeat_interleave(torch.tensor([180, 20]))
FEATURES = torch.randn(200, 2, generator=torch.Generator().manual_seed(0)) + torch.tensor([[4.0, 2], [2, 4]])[LABELS]


def fitted(name, features=FEATURES, labels=LABELS, log_prior=(0.0, 0.0), **settings):
    """The classifier after a linear stage 1 with weights (4, 0) and (0, 1), and a function that gives its logits."""
    torch.manual_seed(0)
    config = Config(neck_width=0, head="linear", classifier=name, **{"aux_steps": 100} | settings)
    main = Branch(config, 2, 2)
    main.classifier.load_state_dict({"weight": torch.tensor([[4.0, 0], [0, 1]]), "bias": torch.tensor([0.5, 0.5])})
    main.log_prior.copy_(torch.tensor(log_prior))
    images = EncodedSet(features, [Example(str(int(label)), "") for label in labels], [])
    classifier = train_classifier(config, main, images, 0)
    index = FeatureIndex.of(features, labels)
    return classifier, torch.no_grad()(lambda x: classifier(x, MainOutput(x, main(x), index)))


def test_tau_norm_divides_by_the_norms_and_drops_the_bias():
    classifier, logits = fitted("tau-norm")
    classifier.choose(0.5)
    assert logits(torch.tensor([[1.0, 3]])).tolist() == [[2, 3]]


def test_lws_scales_each_class_and_nothing_else():
    classifier, _ = fitted("lws")
    weight, bias = classifier.linear.weight.detach(), classifier.linear.bias.detach()
    scales = bias / 0.5
    assert torch.allclose(weight, scales[:, None] * torch.tensor([[4.0, 0], [0, 1]]))
    assert scales[1] > 1 > scales[0]


def test_crt_puts_the_boundary_midway_whatever_the_counts():
    _, logits = fitted("crt", aux_steps=400)
    middle = (FEATURES[:180].mean(0) + FEATURES[180:].mean(0)) / 2
    chances = logits(torch.stack([torch.tensor([4.0, 2]), middle, torch.tensor([2.0, 4])])).softmax(1)[:, 1]
    assert chances.tolist() == pytest.approx([0, 0.5, 1], abs=0.17)


def test_ncm_matches_scikit_learn():
    centred = F.normalize(FEATURES - FEATURES.mean(0))
    centroids = torch.tensor(NearestCentroid().fit(centred, LABELS).centroids_).float()
    assert torch.allclose(fitted("ncm")[1](FEATURES), -torch.cdist(centred, centroids).square(), atol=1e-4)


def test_knn_votes_count_per_class_size_and_k_may_exceed_the_images():
    _, logits = fitted("knn", torch.ones(4, 2), torch.tensor([0, 0, 0, 1]), neighbours=50)
    assert logits(torch.ones(1, 2)).softmax(1)[0].tolist() == pytest.approx([0.5, 0.5])


def test_prior_calibration_worked_case():
    classifier, logits = fitted("prior-calibrated", log_prior=(1.0, -1.0))
    classifier.choose((1.0, 0.9))
    gain = -torch.tensor((1 - 0.9**20) / (1 - 0.9**180)).log()
    assert logits(torch.zeros(1, 2))[0].tolist() == pytest.approx([-0.5, 1.5 + float(gain)])
