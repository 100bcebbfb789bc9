import hashlib
import os
import sqlite3
from contextlib import closing

import numpy as np
import pillow_heif
import pytest
import toy

import ltood
from ltood.data.cache import FeatureCache, cache_file, cache_key
from ltood.network import trunk
from ltood.system import mounts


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


@pytest.mark.parametrize(("kind", "mode"), [("ext4", "wal"), ("nfs4", "delete"), ("fuse.sshfs", "delete")])
def test_a_folder_that_machines_share_gets_no_write_ahead_log(tmp_path, monkeypatch, kind, mode):
    place = f"{tmp_path}/my\\040home"
    (table := tmp_path / "mounts").write_text(
        f"a / nfs rw\nb {place} autofs rw\nc {place} {kind} rw\nd {place}2 cifs rw"
    )
    monkeypatch.setattr(mounts, "MOUNTS", table)
    monkeypatch.setenv("LTOOD_CACHE_DIR", str(tmp_path / "my home/cache"))
    with closing(FeatureCache()) as cache:
        cache.put(b"key", (b"features", b"digest", "note"))
    with closing(FeatureCache()) as cache, closing(sqlite3.connect(cache_file())) as database:
        assert cache.get(b"key") == (b"features", b"digest", "note")
        assert database.execute("PRAGMA journal_mode").fetchone() == (mode,)


def test_another_heif_decoder_renews_only_heif_files(tmp_path, monkeypatch):
    files = [tmp_path / name for name in ("heif.jpg", "a.jpg", "a.avif")]
    pillow_heif.from_pillow(toy.picture("red")).save(files[0])
    for file in files[1:]:
        toy.picture("red").save(file)
    before = [cache_key(b"model", str(file)) for file in files]
    monkeypatch.setattr(pillow_heif, "libheif_version", lambda: "99")
    assert [cache_key(b"model", str(file)) == key for file, key in zip(files, before)] == [False, True, True]
    assert before[1] == hashlib.sha256(b"model" + hashlib.sha256(files[1].read_bytes()).digest()).digest()
