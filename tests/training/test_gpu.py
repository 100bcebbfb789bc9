"""What only a GPU can show. Skipped without one."""

import pytest
import torch
import toy

import ltood
from ltood.training import graphs
from ltood.training.objective import Objective
from ltood.workflows.doctor import diagnose

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
VIT = toy.BACKBONE | {"steps": 40, "batch_size": 16, "backbone_lr": 1e-3}


def trained(data, folder, recipe="finetune", settings=VIT):
    model = ltood.train(data.train, folder, recipe=recipe, settings=settings, outliers=data.outliers, device="cuda")
    assert model.evaluate(data.test).balanced_accuracy > 0.8
    return model


def test_doctor_passes():
    checks = diagnose("cuda").checks
    assert len(checks) == 4 and all(check.passed for check in checks), checks


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("fast", toy.FROZEN),
        ("finetune", VIT),
        ("pascl", toy.TUNED | {"epochs": 12, "aux_epochs": 2, "lr": 0.01}),
    ],
)
def test_a_model_from_the_gpu_scores_alike_on_the_cpu(data, tmp_path, notes, recipe, settings):
    model = trained(data, tmp_path / "model", recipe, settings)
    ours, theirs = model.score(data.test), ltood.load(model, "cpu").score(data.test)
    assert sum(one.label == other.label for one, other in zip(ours, theirs)) >= 0.9 * len(ours)
    assert not any(graphs.NO_GRAPH in note for note in notes)


def test_a_replayed_step_learns_what_a_plain_one_does(data, tmp_path, monkeypatch):
    monkeypatch.setenv("LTOOD_FP32", "1")
    graphed = trained(data, tmp_path / "graphed").predictors[0].trunk.state
    monkeypatch.setattr(graphs, "WARM_UP_STEPS", 10**6)
    plain = trained(data, tmp_path / "plain").predictors[0].trunk.state
    name = "network.blocks.0.mlp.fc1.weight"
    assert (graphed[name] - plain[name]).norm() < 0.01 * plain[name].norm()


@pytest.mark.parametrize("spoil", [lambda loss: torch.ones(2).to(loss.device), lambda loss: loss.item()])
def test_training_goes_on_after_a_failed_capture(data, tmp_path, notes, monkeypatch, spoil):
    forward = Objective.forward

    def spoiled(self, batch):
        spoil(loss := forward(self, batch))
        return loss

    with monkeypatch.context() as patch:
        patch.setattr(Objective, "forward", spoiled)
        trained(data, tmp_path / "spoiled", settings=VIT | {"feature_noise": 0.1})
    trained(data, tmp_path / "next")
    assert sum(graphs.NO_GRAPH in note for note in notes) == 1


def test_a_card_without_bf16_tunes_in_fp16(data, tmp_path, notes, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    formats = set()
    with torch.nn.modules.module.register_module_forward_hook(lambda _, __, out: formats.add(getattr(out, "dtype", 0))):
        trained(data, tmp_path / "model")
    assert torch.float16 in formats and torch.bfloat16 not in formats
    assert not any(graphs.NO_GRAPH in note for note in notes)


@pytest.mark.parametrize("bf16", [True, False])
def test_finetune_fits_a_card_of_four_gigabytes(data, tmp_path, notes, monkeypatch, bf16):
    if not bf16:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    many = toy.write_classes(tmp_path / "many", dict.fromkeys(toy.SIZES, 30))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(min(1.0, 3 * 2**30 / torch.cuda.mem_get_info()[1]))
    try:
        settings = {"weights": "random", "steps": 6}
        ltood.train(many, tmp_path / "m", recipe="finetune", settings=settings, outliers=data.outliers, device="cuda")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert any("parts" in note for note in notes)
