"""Tar archives, and the names of an archive's members."""

import io
import shutil
import struct
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

from chimera.data.dataset import SPLITS
from chimera.errors import InputError
from tests.data.trees import listed, make, png, summary
from tests.helpers import load


@pytest.mark.parametrize("form", ["tar", "gztar", "xztar"])
def test_a_tar_archive_reads_as_its_folder(tmp_path, form):
    folder = make(tmp_path / "pets", "{caf\xe9,dog}/#.png")
    archive = Path(shutil.make_archive(folder, form, folder))
    assert load(archive).digest(*SPLITS) == load(folder).digest(*SPLITS)
    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(InputError, match="Download it again"):
        listed(archive)


@pytest.mark.parametrize(
    ("name", "kind", "size", "cause"),
    [
        ("../out.png", tarfile.REGTYPE, 0, "leaves the archive"),
        ("cat/1.png", tarfile.SYMTYPE, 0, "is a link"),
        ("cat/1.png", tarfile.LNKTYPE, 0, "is a link"),
        ("cat/1.png", tarfile.FIFOTYPE, 0, "is a link"),
        (".hidden", tarfile.REGTYPE, 2**31, "past the limit"),
    ],
)
def test_a_tar_archive_has_the_limits_of_a_zip(tmp_path, cache, name, kind, size, cause):
    member = tarfile.TarInfo(name)
    member.type, member.size, member.linkname = kind, size, "cat/0.png"
    (tmp_path / "a.tar").write_bytes(tarfile.TarInfo("cat/0.png").tobuf() + member.tobuf())
    with pytest.raises(InputError, match=cause):
        listed(tmp_path / "a.tar")
    assert not list(cache.rglob("*.png"))


def zipped(path, stored, unicode=""):
    """A zip whose one class has these bytes as its name, and perhaps a Unicode name beside them."""
    blank = "?" * len(stored)
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        member = zipfile.ZipInfo(f"{blank}/0.png")
        if unicode:
            field = struct.pack("<BL", 1, zlib.crc32(stored + b"/0.png")) + unicode.encode()
            member.extra = struct.pack("<HH", 0x7075, len(field)) + field
        archive.writestr(member, png("0"))
    path.write_bytes(file.getvalue().replace(f"{blank}/".encode(), stored + b"/"))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_a_zip_that_does_not_state_its_encoding(tmp_path, encoding):
    assert listed(zipped(tmp_path / "a.zip", "caf\xe9".encode(encoding))).labels[0] == "caf\xe9"


@pytest.mark.skipif(sys.version_info < (3, 12), reason="zipfile reads the field from 3.12")
def test_a_zip_with_a_field_for_unicode_names(tmp_path):
    archive = zipped(tmp_path / "a.zip", "\u732b".encode("gbk"), "\u732b/0.png")
    assert listed(archive).labels[0] == "\u732b"


def test_names_that_differ_only_in_case_overwrite_nothing(tmp_path, monkeypatch):
    for archive in ("a.zip", "b.zip"):
        with zipfile.ZipFile(tmp_path / archive, "w") as content:
            for name in ("cat/x.png", "cat/X.png", "dog/x.png"):
                content.writestr(name, png(name))
    assert summary(listed(tmp_path / "a.zip")) == "train: cat 2, dog 1"
    real = Path.open  # a disk that ignores case
    monkeypatch.setattr(Path, "open", lambda p, *a, **k: real(p.with_name(p.name.lower()), *a, **k))
    with pytest.raises(InputError, match="differ only in case"):
        listed(tmp_path / "b.zip")
