"""Ids and digests that are the same in every worker and every replay."""

from hashlib import blake2b

import msgspec
from xxhash import xxh3_64_intdigest

_encode = msgspec.msgpack.Encoder().encode


def stable_id(*parts: str) -> str:
    return blake2b(_encode(parts), digest_size=12).hexdigest()


def digest_of(value: object) -> int:
    return xxh3_64_intdigest(_encode(value))
