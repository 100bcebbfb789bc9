import subprocess

import pytest
import torch
import toy

import ltood
from ltood.gate import search
from ltood.inference import saving
from ltood.system import device
from ltood.system.device import Hardware, choose_device

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


def fail(*args, **kwargs):
    raise RuntimeError(NO_KERNELS)


@pytest.fixture
def broken_card(monkeypatch):
    monkeypatch.setattr(device, "_has_card", lambda: True)
    monkeypatch.setattr(torch, "ones", fail)


def test_a_card_that_cannot_work_is_passed_over_with_the_reason(broken_card, notes):
    assert choose_device() == torch.device("cpu")
    assert NO_KERNELS in notes[0]
    with pytest.raises(ltood.LtoodError, match="no kernel image"):
        choose_device("cuda")


@pytest.mark.parametrize("name", [None, "cuda"])
def test_under_torchrun_each_process_takes_its_own_card_or_stops(broken_card, monkeypatch, name):
    for key, value in {"WORLD_SIZE": "4", "RANK": "3", "LOCAL_RANK": "1"}.items():
        monkeypatch.setenv(key, value)
    with pytest.raises(ltood.LtoodError, match="'cuda:1'"):
        choose_device(name)


def test_a_fault_of_the_gpu_is_not_blamed_on_the_model(model_folder, monkeypatch):
    monkeypatch.setattr(saving, "fill", fail)
    with pytest.raises(ltood.LtoodError, match="the GPU failed: CUDA error"):
        ltood.load(model_folder)


def test_a_gpu_pads_few_images_to_a_small_batch():
    assert [Hardware(torch.device("cuda")).padded(images, 128) for images in (1, 3, 64, 65, 500)] == [
        1,
        4,
        64,
        128,
        128,
    ]


def test_a_faiss_probe_that_hangs_means_no_gpu(monkeypatch):
    def hang(command, timeout, **options):
        raise subprocess.TimeoutExpired(command, timeout)

    monkeypatch.setattr(search.faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(subprocess, "run", hang)
    assert not search.faiss_has_gpu.__wrapped__()


def test_a_batch_in_parts_trains_the_same_weights(data, tmp_path, monkeypatch, notes):
    monkeypatch.setenv("LTOOD_FP32", "1")
    settings = toy.BACKBONE | {"steps": 12, "batch_size": 16, "backbone_lr": 1e-3}

    def weights(name):
        model = ltood.train(data.train, tmp_path / name, recipe="finetune", settings=settings, outliers=data.outliers)
        return model.predictors[0].trunk.state["network.blocks.0.mlp.fc1.weight"]

    whole = weights("whole")
    assert not any("parts" in note for note in notes)
    monkeypatch.setattr(Hardware, "free_memory", 7e6)
    assert (weights("parts") - whole).norm() < 1e-3 * whole.norm()
    assert any("parts" in note for note in notes)


def test_doctor_names_the_set_up_and_fails_when_its_trial_does(cli, monkeypatch):
    monkeypatch.setattr("ltood.workflows.doctor.EPOCHS", 1)
    monkeypatch.setattr("ltood.workflows.doctor.LEAST_ACCURACY", 1.01)
    done = cli("doctor")
    assert done.status == 1 and done.out.count("FAILED") == 1
    assert all(word in done.out for word in (ltood.__version__, "cpu", "number format", "cores", "cache", "100.0%"))
