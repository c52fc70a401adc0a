"""Numbers that stand for subjects' names in a store.

A plain hash would give away a name that can be guessed, such as a patient's number. So the hash
has a secret key, which stays in the user's cache. Under another key a name has another number.
"""

import hashlib
import secrets
from collections.abc import Iterable

import numpy as np
from filelock import FileLock

from chimera.data.decoding.cache import cache_folder
from chimera.data.names import subject_key
from chimera.errors import ChimeraError
from chimera.runtime.images import Array


def pseudonyms(names: Iterable[object]) -> Array:
    """One number for each name."""
    texts = [subject_key(name).encode(errors="backslashreplace") for name in names]
    key = _key() if texts else b""
    digests = (hashlib.blake2b(text, digest_size=8, key=key).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def _key() -> bytes:
    file = cache_folder() / "pseudonyms.key"
    try:
        with FileLock(f"{file}.lock"):
            if not file.exists() or not file.stat().st_size:
                file.touch(0o600)
                file.write_bytes(secrets.token_bytes(32))
            return file.read_bytes()
    except OSError as error:
        raise ChimeraError(
            f"{file} cannot be used ({error.strerror}). Set CHIMERA_CACHE to a folder of yours."
        ) from error
