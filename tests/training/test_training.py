import shutil

import numpy as np
import pytest
import torch
import toy
from torch import nn

import ltood
from ltood.config import Config
from ltood.methods.classifiers import Auxiliary
from ltood.methods.contrastive import Pascl
from ltood.network.branch import Branch
from ltood.storage.tensors import tensors_of, to_bytes
from ltood.training import fitting, main_branch
from ltood.training.batches import Batches
from ltood.training.dataset import Listing
from ltood.training.objective import Objective
from ltood.training.optimizers import WeightAverage, rate_factor
from ltood.training.settings import REGISTRIES, resolve
from ltood.training.splitting import split_for
from ltood.training.stage1 import train_stage1

CPU = torch.device("cpu")
FAST_METHODS = [(key, value) for key, values in REGISTRIES.items() if key != "augment" for value in values]


def stage1_of(config, data):
    dataset = Listing.of(data.train, data.outliers).read(config, CPU)
    return train_stage1(config, dataset, split_for(config, dataset.known, None, 0), "fast", 0)


@pytest.fixture(scope="module")
def tiny_classes(tmp_path_factory):
    return toy.write_classes(tmp_path_factory.mktemp("tiny"), {"blue": 20, "green": 10, "red": 2, "yellow": 1})


@pytest.mark.parametrize(("key", "value"), FAST_METHODS)
def test_each_method_runs_as_the_only_change_and_survives_saving(tiny_classes, data, tmp_path, key, value):
    settings = toy.BACKBONE | {"steps": 25, "lr": 0.02, "neck_width": 16, "folds": 2, key: value}
    trained = ltood.train(tiny_classes, tmp_path / "model", settings=settings)
    assert trained.evaluate(data.test).balanced_accuracy >= 0.7
    assert ltood.load(tmp_path / "model").score(data.test, keep=1) == trained.score(data.test, keep=1)


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        *(("scratch", {"augment": name}) for name in REGISTRIES["augment"]),
        ("two-gaps", {}),
        ("scratch", {"optimizer": "sgd", "schedule": "step", "lr": 0.02}),
        ("partial", toy.BACKBONE | {"backbone_lr": 1e-3}),
        ("finetune", toy.BACKBONE),
    ],
)
def test_backbones_learn(data, tmp_path, recipe, settings):
    settings = toy.TUNED | {"epochs": 12, "jitter": 0, "greyscale": 0, "lr": 0.01} | settings
    ltood.train(data.train, tmp_path / "model", recipe=recipe, settings=settings, outliers=data.outliers)
    assert ltood.load(tmp_path / "model").evaluate(data.test).balanced_accuracy >= 0.7


def test_a_seed_repeats_a_run_and_leaves_the_callers_random_state(data, model_folder, tmp_path):
    state = torch.get_rng_state()
    for seed in (0, 1):
        ltood.train(data.train, tmp_path / str(seed), settings=toy.FROZEN, seed=seed)
    assert toy.snapshot(tmp_path / "0") == toy.snapshot(model_folder) != toy.snapshot(tmp_path / "1")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("recipe", "settings"), [("fast", toy.FROZEN | {"discriminant": False, "tau": 1}), ("pascl", toy.TUNED)]
)
def test_stage2_starts_from_a_copy_and_leaves_the_main_branch_bit_identical(data, recipe, settings):
    config = resolve(recipe, settings, with_outliers=True)
    stage1 = stage1_of(config, data)
    main, inputs = stage1.mains[0], stage1.record.split.trained.inputs[:8]
    before, logits = to_bytes(tensors_of(main)), main(inputs)
    assert torch.equal(Auxiliary(config, main).branch(inputs), logits)
    model = fitting.complete(config, stage1)
    assert to_bytes(tensors_of(main)) == before
    twin = model.predictors[0].branches.auxiliary.branch
    assert not torch.equal(twin(inputs), logits)
    for layer in twin.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm1d | nn.BatchNorm2d):
            assert (layer.weight in set(main.parameters())) == isinstance(layer, nn.Conv2d)


def test_a_harmful_stage2_is_dropped_and_the_log_says_so(own_model, data, notes, monkeypatch):
    monkeypatch.setattr(Auxiliary, "fit", lambda self, given: self.branch.classifier.classifier.weight.data.neg_())
    model = ltood.stage2(own_model, settings={"discriminant": False})
    assert "kept the untuned copy" in notes[0]
    assert model.evaluate(data.test).balanced_accuracy == 1


def test_known_images_and_outliers_share_one_batch_norm_pass(data, tmp_path):
    sizes = []

    def record(module, inputs):
        if isinstance(module, nn.BatchNorm2d) and module.training:
            sizes.append(len(inputs[0]))

    with nn.modules.module.register_module_forward_pre_hook(record):
        config = resolve("pascl", toy.TUNED | {"epochs": 1}, with_outliers=True)
        stage1_of(config, data)
    assert set(sizes) == {3 * 16}


def test_an_epoch_sees_each_image_once_reshuffles_outliers_and_repeats_only_the_tail():
    labels = torch.repeat_interleave(torch.tensor([30, 2]))
    rows, outliers = torch.arange(32.0)[:, None], -torch.arange(1.0, 101)[:, None]
    batches = Batches(Config(batch_size=16), rows, labels, 0, outliers, "tail")
    epochs = [[batches[step] for step in steps] for steps in ((0, 1), (2, 3))]
    for epoch in epochs:
        assert sorted(torch.cat([batch["inputs"][:16, 0] for batch in epoch]).tolist()) == list(range(32))
        assert sorted(torch.cat([b["inputs"][16:20, 0][b["valid"][16:20]] for b in epoch]).tolist()) == [30, 31]
    assert set(epochs[0][0]["inputs"][20:, 0].tolist()) != set(epochs[1][0]["inputs"][20:, 0].tolist())


def test_schedules():
    batches = Batches(Config(epochs=10, batch_size=2), torch.zeros(20, 1), torch.arange(20) % 2, 0)
    assert rate_factor(Config(schedule="epoch-cosine"), 59, batches) == pytest.approx(0.5)
    assert [rate_factor(Config(schedule="step"), step, batches) for step in (59, 60, 80)] == pytest.approx(
        [1, 0.1, 0.01]
    )
    assert rate_factor(Config(warmup=0.1), 0, batches) == pytest.approx(0.1)


def test_weight_averaging_covers_batch_norm_statistics():
    layer = nn.BatchNorm1d(1)
    average = WeightAverage(layer, [layer.weight], decay=0.75)
    layer.weight.data.fill_(5)
    layer.running_mean.fill_(8)
    average.update(step=1000)
    average.apply()
    assert (layer.weight.item(), layer.running_mean.item()) == (2, 2)


def test_two_classes_and_a_last_batch_of_one(tmp_path):
    folder = toy.write_classes(tmp_path / "data", {"blue": 7, "red": 2})
    model = ltood.train(
        folder, tmp_path / "model", settings=toy.FROZEN | {"batch_size": 4, "score": "knn", "neighbours": 50}
    )
    new = [toy.picture(name, 9) for name in ("red", "blue", "green")]
    assert [one.label for one in model.score(new[:2], keep=1)] == ["red", "blue"]
    usual = ltood.index(model, settings={"score": "plda"})
    assert [one.label for one in usual.score(new)] == ["red", "blue", None]


def test_copies_and_groups_stay_on_one_side(own_data, tmp_path):
    rows = ["path,label,group"]
    for file in sorted(own_data.glob("*/*.png")):
        toy.Image.open(file).save(file.with_suffix(".bmp"))
        rows += [f"{file},{file.parent.name},p{int(file.stem) % 6}", f"{file.with_suffix('.bmp')},{file.parent.name},"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    split = ltood.train(tmp_path / "labels.csv", tmp_path / "model", settings=toy.FROZEN).members[0].record.split
    patients = np.array([int(one.path.rsplit("/")[-1][:-4]) % 6 for one in split.trained.examples])
    assert len(set(zip(patients, split.folds))) == 6
    assert set(split.folds) == {0, 1, 2, 3}


def test_validation_images_replace_cross_fitting_and_exclude_training_copies(data, tmp_path, notes):
    val = shutil.copytree(data.val, tmp_path / "val")
    shutil.copy(data.train / "red/0.png", val / "red/copy.png")
    model = ltood.train(data.train, tmp_path / "model", settings=toy.FROZEN, val=val)
    assert (len(model.calibration.scores), model.members[0].fold_branches) == (60, [])
    assert any("Left out 1 validation images" in note for note in notes)


def test_weights_come_from_a_file(model, data, tmp_path):
    state = {
        name.removeprefix("network."): 2 * value
        for name, value in model.predictors[0].trunk.state.items()
        if "." in name
    }
    (tmp_path / "weights.safetensors").write_bytes(to_bytes(state))
    ltood.train(
        data.train, tmp_path / "model", settings=toy.FROZEN | {"weights": str(tmp_path / "weights.safetensors")}
    )
    (tmp_path / "weights.safetensors").unlink()
    assert torch.equal(
        ltood.load(tmp_path / "model").predictors[0].trunk.state["network.cls_token"], state["cls_token"]
    )


def test_running_out_of_memory_names_the_setting(data, tmp_path, monkeypatch):
    monkeypatch.setattr(Batches, "__getitem__", lambda self, step: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(ltood.LtoodError, match="out of memory.*batch_size"):
        ltood.train(data.train, tmp_path / "model", settings=toy.FROZEN)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("key", "value"), [pair for pair in FAST_METHODS if pair[0] not in ("classifier", "score")])
def test_each_method_learns_what_class_means_cannot(key, value):
    """Two classes on opposite corners of a square, so that their means coincide."""

    def corners(counts, seed):
        rng, labels = torch.Generator().manual_seed(seed), torch.repeat_interleave(torch.tensor(counts))
        signs = (torch.arange(len(labels)) % 2 * 2 - 1.0)[:, None]
        points = signs * torch.tensor([[1.0, 1], [1, -1]])[labels]
        return points + 0.2 * torch.randn(points.shape, generator=rng), labels

    def accuracy(lr):
        config = Config(steps=60, lr=lr, neck_width=32, feature_noise=0.1, **{key: value})
        main, _ = main_branch.train_main_branch(config, *corners([90, 30], 0), None, None, 0, CPU, "")
        points, labels = corners([100, 100], 1)
        return (main(points).argmax(1) == labels).float().mean()

    assert accuracy(1e-9) < 0.8 < 0.85 < accuracy(0.03)


def test_the_objective_on_a_worked_case():
    config = Config(neck_width=0, head="linear", tau=1, outlier_weight=0.5, outlier_share=0.25, temperature=1)
    known, labels = torch.tensor([[1.0, 0], [1, 0], [1, 0], [0, 1]]), torch.tensor([0, 0, 0, 1])
    batches = Batches(config, known, labels, 0, torch.tensor([[2.0, 0]]), "tail")
    branch, term = Branch(config, 2, 2), Pascl(config, 2, 2)
    branch.classifier, term.projection = nn.Identity(), nn.Identity()
    e = np.e
    classification = (3 * np.log((3 * e + 1) / (3 * e)) + np.log((3 + e) / e)) / 4  # the prior is 3 to 1
    exposure = np.log(e**2 + 1) - 1
    contrast = np.log((e + 1) / e)  # the rare image's two views have cosine 1, and 0 to the outlier
    found = Objective(batches, branch, None, term)(batches[0])
    assert float(found) == pytest.approx(classification + 0.5 * exposure + 0.1 * contrast)


def test_a_fold_never_trains_the_fit_that_judges_it(data):
    config = resolve("fast", toy.FROZEN, with_outliers=True)
    dataset = Listing.of(data.train).read(config, CPU)
    split = split_for(config, dataset.known, None, 0)

    def weights():
        member = fitting.complete(config, train_stage1(config, dataset, split, "fast", 0)).members[0]
        fits = [member.predictor.branches, *member.fold_branches]
        return [to_bytes({k: v for k, v in tensors_of(one).items() if not k.endswith(".tuned")}) for one in fits]

    before = weights()
    split.trained.inputs[split.folds == 2] += 1
    assert [old == new for old, new in zip(before, weights())] == [False, False, False, True, False]


@pytest.mark.parametrize("name", REGISTRIES["augment"])
def test_augmenters_run_on_a_vit_or_refuse_before_the_first_step(data, tmp_path, name):
    settings, tasks = toy.TUNED | toy.BACKBONE | {"augment": name}, set()

    def train():
        listen = lambda event: tasks.add(getattr(event, "task", ""))  # noqa: E731
        return ltood.train(data.train, tmp_path / "model", recipe="finetune", settings=settings, progress=listen)

    if name in ("ofa", "rsg"):
        with pytest.raises(ltood.LtoodError, match="convolutional"):
            train()
        assert "Stage 1" not in tasks
    else:
        assert train().evaluate(data.test).balanced_accuracy > 0.9
