"""What is kept in Redis, and under which keys. Keys hold a hash of the patient's id, never the id."""

import logging
import zlib
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import hiredis
import msgspec
from redis import exceptions
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from wardwatch.models.errors import UserError
from wardwatch.stream.core.chart import Chart
from wardwatch.stream.core.forms import Form
from wardwatch.stream.core.ids import stable_id
from wardwatch.stream.core.sealing import Past, unseal
from wardwatch.stream.core.times import SECOND
from wardwatch.stream.live.clock import wall_clock
from wardwatch.stream.live.topics import Letter
from wardwatch.stream.settings import Settings

log = logging.getLogger(__name__)

FORMAT = "1"
LAST_LIVE_FORM = "last-live-form"  # when intake last accepted one
REBUILDING = "rebuilding"
# Letters that their worker has not cleared by then are sent by another.
OUTBOX_LEASE = 5 * SECOND
Partition = tuple[str, int]  # a topic, and a number in it
Command = tuple[str | bytes | int, ...]

_REVISION_DIGITS = 16
_COMMIT = Path(__file__).with_name("commit.lua").read_bytes()


class StateLost(UserError):
    def __init__(self) -> None:
        super().__init__(
            "Redis has lost state that Kafka's offsets count as done, or is being rebuilt. "
            "Going on would give wrong cases. Run `wardwatch rebuild`, then start the workers"
        )


class Stored(msgspec.Struct, array_like=True):
    chart: Chart
    erased_before: dict[int, int] = {}  # by partition: forms at lower offsets are to be forgotten


class Patient(msgspec.Struct):
    """A chart as it was read, and what is to be written with it."""

    key: str
    chart: Chart
    erased_before: dict[int, int]
    read_revision: int  # 0 for a patient who was not there
    unsealed: bool = False
    commands: list[Command] = []
    letters: list[Letter] = []


class Parcel(msgspec.Struct, array_like=True):
    """One patient's letters from one commit."""

    key: str
    revision: int
    letters: list[Letter]


class Progress(msgspec.Struct):
    """For one partition: the offset that Kafka has acknowledged, and the one that this batch reaches."""

    floor: int
    end: int


def patient_key(patient_id: str) -> str:
    return stable_id(patient_id)


_encode = msgspec.msgpack.Encoder().encode
_decode_stored = msgspec.msgpack.Decoder(Stored).decode
_decode_past = msgspec.msgpack.Decoder(Past).decode
_decode_parcel = msgspec.msgpack.Decoder(Parcel).decode


class Store:
    def __init__(self, redis: Any, namespace: str) -> None:
        self.redis = redis
        self.expected_format = FORMAT
        self._prefix = f"{namespace}:"

    def key(self, name: str) -> str:
        return self._prefix + name

    def text_key(self, patient: str, form: Form) -> str:
        return f"{self._prefix}text:{patient}:{form.digest:x}"

    async def check(self, may_be_new: bool) -> None:
        """At start-up. `may_be_new` says that Kafka has no record of earlier work."""
        info = await self.redis.info()
        if info["maxmemory_policy"] != "noeviction":
            raise UserError(
                f"this Redis may evict patients (maxmemory-policy {info['maxmemory_policy']}); set noeviction"
            )
        if not info["aof_enabled"]:
            log.warning("this Redis has no append-only file, so a restart will lose state and need a rebuild")
        if may_be_new:
            await self.redis.set(self.key("format"), FORMAT, nx=True)
        found = await self.redis.get(self.key("format"))
        if found is not None and found.decode() not in (FORMAT, REBUILDING):
            raise UserError(
                f"the state in Redis has format {found.decode()}, from a later release; this one reads {FORMAT}"
            )

    async def load(self, keys: Sequence[str]) -> list[Patient]:
        prefix = f"{self._prefix}chart:"
        found, *values = await self.redis.mget([self.key("format"), *(prefix + key for key in keys)])
        if found != self.expected_format.encode():
            raise StateLost
        return [_patient(key, value) for key, value in zip(keys, values, strict=True)]

    async def load_whole(self, keys: Sequence[str]) -> list[Patient]:
        """With their sealed runs, read in one transaction so that the two parts agree."""
        if not keys:
            return []
        pipeline = self.redis.pipeline()
        for key in keys:
            pipeline.get(self.key(f"chart:{key}")).lrange(self.key(f"past:{key}"), 0, -1)
        *values, found = await pipeline.get(self.key("format")).execute()
        if found != self.expected_format.encode():
            raise StateLost
        patients = [_patient(key, value) for key, value in zip(keys, values[::2], strict=True)]
        for patient, pasts in zip(patients, values[1::2], strict=True):
            patient.unsealed = bool(pasts)
            unseal(patient.chart, list(map(_decode_past, pasts)))
        return patients

    async def texts(self, wanted: Sequence[tuple[str, Form]]) -> list[str | None]:
        values = await self.redis.mget([self.text_key(*pair) for pair in wanted]) if wanted else []
        return [value and value.decode() for value in values]

    async def prediction(self, key: str) -> bytes | None:
        value = await self.redis.get(self.key(f"prediction:{key}"))
        return value and zlib.decompress(value)

    def keep_prediction(self, patient: Patient, record: bytes | None) -> None:
        name = self.key(f"prediction:{patient.key}")
        patient.commands.append(("SET", name, zlib.compress(record, 1)) if record else ("DEL", name))

    def keep_past(self, patient: Patient, past: Past | None) -> None:
        name = self.key(f"past:{patient.key}")
        if patient.unsealed:
            patient.commands.append(("DEL", name))
        if past is not None:
            patient.commands.append(("RPUSH", name, _encode(past)))

    async def commit(
        self,
        commit_id: str,
        patients: Sequence[Patient],
        progress: Mapping[Partition, Progress],
        together: bool = False,
    ) -> set[str]:
        """Returns the keys of the patients whom another worker had changed, and who were therefore not written.

        With `together`, one such patient keeps all from being written.
        """
        letters = self.key(f"outbox:{commit_id}")
        arguments: list[str | bytes | int] = [
            self.expected_format,
            commit_id,
            wall_clock() + OUTBOX_LEASE,
            int(together),
            len(progress),
        ]
        for (name, number), reached in progress.items():
            arguments += f"{name}:{number}", reached.floor, reached.end
        for patient in patients:
            name, revision = f"{self._prefix}chart:{patient.key}", patient.chart.revision
            value = _stamp(revision) + _encode(Stored(patient.chart, patient.erased_before))
            words: list[str | bytes | int] = [3, b"SET", name, value]
            for command in patient.commands:
                words += len(command), *command
            if patient.letters:
                words += 3, b"RPUSH", letters, _encode(Parcel(patient.key, revision, patient.letters))
            arguments += name, _stamp(patient.read_revision), len(words), *words
        keys = self.key("format"), self.key("offsets"), self.key("outbox"), letters
        try:
            changed = await self._call(hiredis.pack_command(("EVAL", _COMMIT, len(keys), *keys, *arguments)))
        except exceptions.ResponseError as error:
            if "STATELOST" in str(error):
                raise StateLost from None
            raise
        return {patients[position].key for position in changed}

    async def _call(self, packed: bytes) -> Any:
        """redis-py would check a commit's thousands of words one by one, which takes a tenth of intake's time."""
        connection = await self.redis.connection_pool.get_connection()
        try:
            await connection.send_packed_command(packed)
            return await connection.read_response()
        finally:
            await self.redis.connection_pool.release(connection)

    async def revisions(self, keys: Sequence[str]) -> list[int]:
        script = "local r = {} for i, key in ipairs(KEYS) do r[i] = redis.call('GETRANGE', key, 0, 15) end return r"
        stamps = await self.redis.eval(script, len(keys), *(f"{self._prefix}chart:{key}" for key in keys))
        if not all(stamps):  # a chart is never deleted, not even by erasure
            raise StateLost
        return list(map(int, stamps))

    async def adopt_overdue(self, by: int) -> tuple[str, list[Parcel]] | None:
        """Takes over one commit whose lease has run out `by` then, and renews the lease."""
        for found in await self.redis.zrangebyscore(self.key("outbox"), "-inf", by, 0, 1):
            await self.redis.zadd(self.key("outbox"), {found: wall_clock() + OUTBOX_LEASE}, xx=True)
            parcels = await self.redis.lrange(self.key(f"outbox:{found.decode()}"), 0, -1)
            return found.decode(), list(map(_decode_parcel, parcels))
        return None

    async def post(self, commit_id: str, parcel: Parcel) -> None:
        """Letters that go with no change to a patient."""
        pipeline = self.redis.pipeline().rpush(self.key(f"outbox:{commit_id}"), _encode(parcel))
        await pipeline.zadd(self.key("outbox"), {commit_id: wall_clock() + OUTBOX_LEASE}).execute()

    async def clear_outbox(self, commit_id: str) -> None:
        # A script, because a full Redis refuses a transaction even when it only deletes.
        script = "redis.call('DEL', KEYS[1]) redis.call('ZREM', KEYS[2], ARGV[1])"
        await self.redis.eval(script, 2, self.key(f"outbox:{commit_id}"), self.key("outbox"), commit_id)

    async def earliest(self, index: str, until: int, count: int) -> list[str]:
        """Keys from a sorted set of patients by time."""
        return [key.decode() for key in await self.redis.zrangebyscore(self.key(index), "-inf", until, 0, count)]

    async def has_reached(self, ends: Mapping[Partition, int]) -> bool:
        done = await self.redis.hgetall(self.key("offsets"))
        return all(int(done.get(f"{name}:{number}".encode(), 0)) >= end for (name, number), end in ends.items())

    async def scan(self, prefix: str) -> list[str]:
        """The rest of each key that begins so."""
        start = self.key(prefix)
        return sorted({key.decode()[len(start) :] async for key in self.redis.scan_iter(f"{start}*", 5000)})


def _stamp(revision: int) -> bytes:
    return b"%0*d" % (_REVISION_DIGITS, revision) if revision else b""


def _patient(key: str, value: bytes | None) -> Patient:
    stored = _decode_stored(memoryview(value)[_REVISION_DIGITS:]) if value else Stored(Chart(""))
    return Patient(key, stored.chart, stored.erased_before, stored.chart.revision)


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    try:
        # Callers retry whole steps. A lone command sent twice would be harder to reason about.
        redis = Redis.from_url(
            settings.redis_url, socket_timeout=30, socket_connect_timeout=5, retry=Retry(NoBackoff(), 0)
        )
    except ValueError:
        raise UserError("redis_url is not a URL such as redis://:password@host:6379/0") from None
    try:
        await redis.ping()
        yield Store(redis, settings.namespace)
    except exceptions.RedisError as error:
        where = redis.connection_pool.connection_kwargs
        raise UserError(
            f"Redis at {where.get('host')}:{where.get('port')} failed with {type(error).__name__}. "
            "Check that it is running, and check WARDWATCH_REDIS_URL"
        ) from None
    finally:
        await redis.aclose()
