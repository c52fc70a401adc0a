"""Random numbers that depend on a key, so that no draw depends on the order of the work."""

import hashlib
import random


def seed_for(seed: int, key: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{key}".encode()).digest()[:8]) >> 1


def rng_for(seed: int, key: str) -> random.Random:
    return random.Random(seed_for(seed, key))
