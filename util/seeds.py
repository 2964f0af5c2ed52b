"""Seeds derived from a position, so that no random state has to be carried or saved."""

import hashlib


def derive_seed(*position: int | str) -> int:
    """Return a 63-bit seed that is the same on every machine, and unrelated for any two positions."""
    digest = hashlib.blake2b(repr(position).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big") >> 1
