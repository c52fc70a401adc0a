"""Only its owner can read the cache."""

import os
import stat

import pytest

from chimera.data.decoding.cache import cache_folder
from chimera.errors import ChimeraError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
ENTRY = "decoded/0123456789abcdef"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("earlier", [True, False])
def test_a_new_or_earlier_cache_is_private(tmp_path, monkeypatch, named, earlier):
    folder = tmp_path / "home/chimera"
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder.parent))
    monkeypatch.setenv("CHIMERA_CACHE", str(folder) if named else "")
    if earlier:
        (folder / ENTRY).mkdir(parents=True)
        folder.chmod(0o755)
    assert cache_folder() == folder and mode(folder) == 0o700


@pytest.mark.parametrize(("own", "rights"), [("features/mine", 0o755), (None, 0o1777)])
def test_a_folder_with_other_uses_keeps_its_mode(cache, own, rights):
    for name in filter(None, (ENTRY, own)):
        (cache / name).mkdir(parents=True)
    cache.chmod(rights)
    assert cache_folder() == cache_folder() == cache / f"chimera-{os.getuid()}"
    assert (mode(cache), mode(cache_folder()), mode(cache / "decoded")) == (rights, 0o700, 0o700)


def test_another_users_folder_is_neither_changed_nor_used(cache, monkeypatch):
    cache.chmod(0o777)
    monkeypatch.setattr(os, "getuid", lambda: cache.stat().st_uid + 1)
    with pytest.raises(ChimeraError, match="another user's"):
        cache_folder()
    assert mode(cache) == 0o777


def test_a_cache_that_cannot_be_made_is_no_error_until_it_is_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CHIMERA_CACHE", str(tmp_path / "file/cache"))
    assert cache_folder() == tmp_path / "file/cache"
