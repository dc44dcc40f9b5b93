"""The jobs of one state folder, on disk, shared by all of the project's bridges.

Each operation opens the file afresh in a worker thread, and is one transaction. The rollback
journal is kept rather than WAL: the file stays whole by itself, and a refusal leaves it untouched.
"""

import itertools
import os
import sqlite3
import time
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

import msgspec
import trio

from mcp_agents import jsonl, layout, presence, state, workspace
from mcp_agents.agents import registry
from mcp_agents.errors import ToolError
from mcp_agents.jobs.record import Record
from mcp_agents.turns.outcome import Outcome

VERSION = 2
RETENTION_DAYS = 30
RETENTION_SECONDS = RETENTION_DAYS * 24 * 3600
BUSY_SECONDS = 5
# The long columns come last, so that a listing never reads them. A job is `presumed` to have ended
# when somebody else found its owner gone, and then the owner's own word still replaces that.
SCHEMA = (
    """CREATE TABLE jobs (
        id TEXT PRIMARY KEY, created REAL NOT NULL, ended REAL, presumed INTEGER NOT NULL,
        record BLOB NOT NULL, outcome BLOB NOT NULL, commentary TEXT NOT NULL, result TEXT NOT NULL
    )""",
    "CREATE INDEX jobs_by_start ON jobs (created)",
    "CREATE INDEX jobs_by_end ON jobs (ended)",
    "CREATE TABLE waits (id TEXT PRIMARY KEY, created REAL NOT NULL, wait BLOB NOT NULL)",
)
SAVE = """INSERT INTO jobs VALUES (?, ?, ?, 0, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET (ended, presumed, record, outcome, commentary, result) =
        (excluded.ended, 0, excluded.record, excluded.outcome, excluded.commentary, excluded.result)
    WHERE ended IS NULL OR presumed"""
PRESUME = "UPDATE jobs SET (ended, presumed, record) = (?, 1, ?) WHERE id = ? AND ended IS NULL"
UNFINISHED = "SELECT record FROM jobs WHERE ended IS NULL"
WAIT_PREFIX = "wait-"
_HEAD = msgspec.json.Decoder(Record)


class Wait(msgspec.Struct, frozen=True):
    """Jobs that a client waits for under one id, which it may bring to any bridge."""

    job_ids: list[str]
    mode: Literal["all", "any"]


class TooManyDetached(Exception):
    pass


class Store:
    """Never shows the job of a dead owner as running. Raises `ToolError` if it cannot be used."""

    def __init__(self, directory: Path, provider: str) -> None:
        self.path = directory / layout.JOBS_FILE
        self.provider = provider
        self._one_at_a_time = trio.CapacityLimiter(1)  # This keeps a job's saves in order.

    async def save(self, record: Record, *, max_detached: int | None = None) -> None:
        """The owner's first terminal record of a job is final."""

        def write(db: sqlite3.Connection) -> None:
            if max_detached is not None:
                db.execute("BEGIN IMMEDIATE")  # No other bridge may count before we have written.
                running = (each for each in _heads(db, UNFINISHED) if each.detached)
                if sum(presence.is_alive(each.owner) for each in running) >= max_detached:
                    raise TooManyDetached
            _write(db, record, time.time() if record.terminal else None)

        await self._transact(write)

    async def load(self, job_id: str) -> Record | None:
        def read(db: sqlite3.Connection) -> Record | None:
            query = "SELECT record, outcome, commentary, result FROM jobs WHERE id = ?"
            if not (row := db.execute(query, (job_id,)).fetchone()):
                return None
            record = _HEAD.decode(row[0])
            record.outcome = msgspec.json.decode(row[1], type=Outcome)
            record.commentary, record.result = row[2:]
            return record

        return await self._read(read, None)

    async def save_wait(self, wait: Wait) -> str:
        """Return its new id."""
        wait_id, now = f"{WAIT_PREFIX}{uuid.uuid4()}", time.time()

        def write(db: sqlite3.Connection) -> None:
            db.execute("DELETE FROM waits WHERE created < ?", (now - RETENTION_SECONDS,))
            db.execute("INSERT INTO waits VALUES (?, ?, ?)", (wait_id, now, jsonl.encode(wait)))

        await self._transact(write)
        return wait_id

    async def load_wait(self, wait_id: str) -> Wait | None:
        def read(db: sqlite3.Connection) -> Wait | None:
            row = db.execute("SELECT wait FROM waits WHERE id = ?", (wait_id,)).fetchone()
            return msgspec.json.decode(row[0], type=Wait) if row else None

        return await self._read(read, None)

    async def starting_with(self, prefix: str, limit: int) -> list[Record]:
        query = "SELECT record FROM jobs WHERE id >= ?1 AND id < ?1 || 'z' LIMIT ?2"
        return await self._read(lambda db: _heads(db, query, prefix, limit), [])

    async def unfinished(self) -> list[Record]:
        return await self._read(lambda db: _heads(db, UNFINISHED), [])

    async def newest(
        self, limit: int, wanted: Callable[[Record], bool]
    ) -> tuple[list[Record], int]:
        """The heads of wanted jobs, and how many older jobs there are, wanted or not."""

        def read(db: sqlite3.Connection) -> tuple[list[Record], int]:
            (left,) = db.execute("SELECT count(*) FROM jobs").fetchone()
            found: list[Record] = []
            for (head,) in db.execute("SELECT record FROM jobs ORDER BY created DESC"):
                if len(found) == limit:
                    break
                left -= 1
                if wanted(record := _HEAD.decode(head)):
                    found.append(record)
            return found, left

        return await self._read(read, ([], 0))

    async def _read[T](self, operation: Callable[[sqlite3.Connection], T], if_absent: T) -> T:
        def read(db: sqlite3.Connection) -> T:
            self._close_orphans(db)
            return operation(db)

        return await self._transact(read) if self.path.exists() else if_absent

    def _close_orphans(self, db: sqlite3.Connection) -> None:
        for record in _heads(db, UNFINISHED):
            if not presence.is_alive(record.owner):
                last = jsonl.encode(record.orphaned(registry.load(self.provider).prefix))
                db.execute(PRESUME, (time.time(), last, record.id))

    async def _transact[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await trio.to_thread.run_sync(self._run, operation, limiter=self._one_at_a_time)
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            fix = "free some disk space, make it writable or, if it is damaged, move it away"
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                fix = "call again, or end the bridge that is stuck with it open"
            message = f"the job store {self.path} cannot be used ({error}); {fix}"
            raise ToolError("job_store_unavailable", message) from None

    def _run[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return self._run_once(operation)
        except sqlite3.OperationalError, FileNotFoundError:
            if self.path.exists():
                raise
        return self._run_once(operation)  # The state directory was deleted under the first try.

    def _run_once[T](self, operation: Callable[[sqlite3.Connection], T]) -> T:
        if not self.path.exists():
            state.private_dir(self.path.parent)
            os.close(os.open(self.path, os.O_CREAT, 0o600))  # SQLite would make it 0644.
        with closing(sqlite3.connect(self.path, timeout=BUSY_SECONDS)) as db, db:
            db.execute("PRAGMA secure_delete = ON")
            if _version(db) != VERSION:
                self._upgrade(db)
            expired, cutoff = "FROM jobs WHERE ended < ?", (time.time() - RETENTION_SECONDS,)
            if db.execute(f"SELECT 1 {expired} LIMIT 1", cutoff).fetchall():
                db.execute(f"DELETE {expired}", cutoff)
                db.commit()
            return operation(db)

    def _upgrade(self, db: sqlite3.Connection) -> None:
        db.execute("BEGIN IMMEDIATE")
        version = _version(db)  # Another bridge may have been faster.
        if version > VERSION:
            message = f"the job store {self.path} is from a newer mcp-agents; upgrade this one"
            raise ToolError("job_store_too_new", message)
        if version == 1:
            self._check_no_older_bridge_writes(db)
            db.execute("ALTER TABLE jobs RENAME TO jobs_1")
        if version < VERSION:
            for statement in (*SCHEMA, f"PRAGMA user_version = {VERSION}"):
                db.execute(statement)
        if version == 1:
            rows = db.execute("SELECT ended, record, commentary, result FROM jobs_1")
            for ended, *columns in rows:
                _write(db, _from_version_1(*columns), ended)
            db.execute("DROP TABLE jobs_1")
        db.commit()

    def _check_no_older_bridge_writes(self, db: sqlite3.Connection) -> None:
        """It could not store its result in the new format."""
        for record in _heads(db, UNFINISHED):
            if presence.is_alive(record.owner):
                raise ToolError(
                    "job_store_unavailable",
                    f"mcp-agents 1.0 (pid {presence.pid_of(record.owner)}) still runs a job in "
                    f"this project, so {self.path} cannot be upgraded; let that job end first",
                )


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _heads(db: sqlite3.Connection, query: str, *values: object) -> list[Record]:
    return [_HEAD.decode(head) for (head,) in db.execute(query, values)]


def _write(db: sqlite3.Connection, record: Record, ended: float | None) -> None:
    head, outcome = jsonl.encode(record.head()), jsonl.encode(record.outcome)
    texts = jsonl.scrub(record.commentary), jsonl.scrub(record.result)
    db.execute(SAVE, (record.id, record.created, ended, head, outcome, *texts))


def _from_version_1(head: bytes, commentary: str, result: str) -> Record:
    """Its head held the outcome, as `facts`, and a failed job's partial answer, in `error`."""
    record, facts = _HEAD.decode(head), msgspec.json.decode(head).get("facts", {})
    record.outcome = msgspec.convert(facts, Outcome)
    record.outcome.partial = (record.error or {}).pop("partial", "")
    record.thread_id, record.commentary, record.result = facts.get("threadId"), commentary, result
    return record


def stores_under(provider_root: Path, provider: str) -> list[Store]:
    files = provider_root.glob(f"projects/*/v1/{layout.JOBS_FILE}")
    return [Store(file.parent, provider) for file in files]


async def expire_hourly(provider_root: Path, provider: str) -> None:
    """Opening a store deletes what has expired in it, but some projects are never used again."""
    for pause in itertools.chain([60], itertools.repeat(3600)):
        await trio.sleep(pause)
        for store in stores_under(provider_root, provider):
            with suppress(ToolError):
                await store.unfinished()
        await workspace.sweep_if_due()
