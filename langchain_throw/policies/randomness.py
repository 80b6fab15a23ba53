"""Key each random draw by what it is for, so that nothing else in the batch can change it."""

import hashlib


def random_key(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())
