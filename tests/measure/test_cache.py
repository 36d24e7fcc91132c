import os

import numpy as np
import pytest

from rtpace.measure.references.cache import ReferenceCache

VALUES = {"values": np.arange(12.0).reshape(3, 4)}


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RTPACE_CACHE_DIR", str(tmp_path / "cache"))


def test_arrays_outlive_the_cache_object_and_any_key_stays_in_the_folder(tmp_path):
    ReferenceCache().put("../a/b", VALUES)
    np.testing.assert_array_equal(ReferenceCache().get("../a/b")["values"], VALUES["values"])
    assert ReferenceCache().get("other") is None
    assert [path.parent for path in tmp_path.rglob("*.npz")] == [ReferenceCache().folder]


def test_damage_to_any_byte_gives_a_miss_or_the_right_arrays():
    cache = ReferenceCache()
    cache.put("key", VALUES)
    (path,) = cache.folder.iterdir()
    whole = path.read_bytes()
    for index in range(len(whole)):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :])
        if (found := cache.get("key")) is not None:
            np.testing.assert_array_equal(found["values"], VALUES["values"])
    path.write_bytes(whole[:100])
    assert cache.get("key") is None
    cache.put("key", VALUES)
    assert cache.get("key") is not None


def test_pickled_arrays_are_not_loaded():
    cache = ReferenceCache()
    cache.put("key", VALUES)
    (path,) = cache.folder.iterdir()
    np.savez(path, values=np.array([{}], dtype=object))
    assert cache.get("key") is None


def test_a_folder_that_cannot_be_made_is_an_empty_cache(tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    ReferenceCache().put("key", VALUES)
    assert ReferenceCache().get("key") is None


def test_the_least_recently_used_goes_first():
    cache = ReferenceCache(max_bytes=20_000)
    for key in "ab":
        cache.put(key, {"values": np.zeros(1000)})
    for path in cache.folder.iterdir():
        os.utime(path, (1, 1))
    cache.get("a")
    cache.put("c", {"values": np.zeros(1000)})
    cache.put("huge", {"values": np.zeros(10_000)})
    assert [key for key in ("a", "b", "c", "huge") if cache.get(key)] == ["a", "c"]
