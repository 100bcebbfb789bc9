import os

import numpy as np
import pytest
import toy

import ltood
from ltood.data.cache import FeatureCache, cache_file
from ltood.network import trunk


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("LTOOD_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def decoded(monkeypatch):
    paths, read = [], trunk.read_image
    monkeypatch.setattr(trunk, "read_image", lambda source, *rest: paths.append(source) or read(source, *rest))
    return paths


def test_each_image_is_seen_once_until_the_preprocessing_changes(data, tmp_path, decoded):
    ltood.train(data.train, tmp_path / "a", settings=toy.FROZEN)
    ltood.train(data.train, tmp_path / "b", settings=toy.FROZEN | {"loss": "focal"}, seed=1).evaluate(data.train)
    assert len(decoded) == sum(toy.SIZES.values())
    ltood.train(data.train, tmp_path / "c", settings=toy.FROZEN | {"resize": "squash"})
    assert len(decoded) == 2 * sum(toy.SIZES.values())


def test_changed_pixels_or_weights_are_never_served_stale(model, tmp_path):
    def features(source):
        return next(source.encode([str(file)], cached=True)).output

    own = model.predictors[0].trunk
    toy.picture("red").save(file := tmp_path / "a.bmp")
    before, status = features(own), file.stat()
    toy.picture("blue").save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not np.allclose(features(own), before)
    shifted = own.state | {"network.norm.bias": own.state["network.norm.bias"] + 1}
    assert np.allclose(features(type(own)(own.config, own.device, shifted, own.vit)), features(own) + 1, atol=1e-5)


def test_the_least_recently_used_go_first(monkeypatch):
    monkeypatch.setenv("LTOOD_CACHE_MB", "1")
    cache = FeatureCache()
    for number in range(2000):
        cache.put(str(number).encode(), (bytes(1500), b"", ""))
        assert cache.get(b"0")
    assert cache.get(b"1") is None
    assert cache.get(b"1999")
    cache.close()
    assert cache_file().stat().st_size < 1.2 * 2**20


def test_a_damaged_cache_only_costs_time(model, data, notes):
    cache_file().parent.mkdir()
    cache_file().write_bytes(b"not a database" * 100)
    assert model.evaluate(data.test).balanced_accuracy > 0.9
    assert any("without the feature cache" in note for note in notes)
