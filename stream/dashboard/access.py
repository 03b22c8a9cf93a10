"""Who may see the dashboard. Redis holds only hashes of tokens and of sessions."""

import secrets
from hashlib import sha256

from wardwatch.models.errors import UserError
from wardwatch.stream.live import audit
from wardwatch.stream.live.ledger import Ledger
from wardwatch.stream.live.store import Store

LONGEST_NAME = 128


def _digest(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def is_name(name: str) -> bool:
    return 0 < len(name) <= LONGEST_NAME and name.isprintable() and name == name.strip()


async def users(store: Store) -> dict[str, str]:
    """Names by the hash of their token."""
    return {key.decode(): name.decode() for key, name in (await store.redis.hgetall(store.key("tokens"))).items()}


async def grant(ledger: Ledger, name: str, by: str) -> str:
    """Returns the user's token. An earlier one, and its sessions, stop working."""
    if not is_name(name):
        raise UserError(f"a name is 1 to {LONGEST_NAME} printable characters, with no space at either end")
    await ledger.deliver(*await audit.post(ledger.store, audit.entry(by, "grant", subject=name)))
    await _drop(ledger.store, name)
    await ledger.store.redis.hset(ledger.store.key("tokens"), _digest(token := secrets.token_urlsafe(32)), name)
    return token


async def revoke(ledger: Ledger, name: str, by: str) -> None:
    if not await _drop(ledger.store, name):
        raise UserError("nobody has a token under that name")
    await ledger.deliver(*await audit.post(ledger.store, audit.entry(by, "revoke", subject=name)))


async def _drop(store: Store, name: str) -> bool:
    own = [digest for digest, holder in (await users(store)).items() if holder == name]
    return bool(own and await store.redis.hdel(store.key("tokens"), *own))


async def user_of_token(store: Store, token: str) -> str | None:
    return await _holder(store, _digest(token))


async def open_session(store: Store, token: str, seconds: int) -> str:
    await store.redis.set(_session_key(store, session := secrets.token_urlsafe(32)), _digest(token), ex=seconds)
    return session


async def user_of_session(store: Store, session: str) -> str | None:
    digest = await store.redis.get(_session_key(store, session))
    return digest and await _holder(store, digest.decode())


async def close_session(store: Store, session: str) -> None:
    await store.redis.delete(_session_key(store, session))


async def _holder(store: Store, digest: str) -> str | None:
    name = await store.redis.hget(store.key("tokens"), digest)
    return name and name.decode()


def _session_key(store: Store, session: str) -> str:
    return store.key(f"session:{_digest(session)}")
