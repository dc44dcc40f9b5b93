"""The jobs of one provider in one project, on disk, shared by all of its bridges.

Each operation opens the file afresh in a worker thread, and is one transaction. The rollback
journal is kept rather than WAL: the file stays whole by itself, and a refusal leaves it untouched.
"""

import itertools
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import trio

from mcp_agents import jsonl, state
from mcp_agents.errors import ToolError
from mcp_agents.jobs import control
from mcp_agents.jobs.record import Record

T = TypeVar("T")

FILE_NAME = "jobs.sqlite"
VERSION = 1
RETENTION = 24 * 3600
BUSY_TIMEOUT = 5
# The long columns come last, so that a listing never reads them.
SCHEMA = """CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, created REAL NOT NULL, ended REAL, record BLOB NOT NULL,
    commentary TEXT NOT NULL, result TEXT NOT NULL)"""
SAVE = """INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
    SET (ended, record, commentary, result) =
        (excluded.ended, excluded.record, excluded.commentary, excluded.result)
    WHERE ended IS NULL"""


class Store:
    """Never shows the job of a dead owner as running. Raises `ToolError` if it cannot be used."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / FILE_NAME
        self._one_at_a_time = trio.CapacityLimiter(1)  # keeps a job's saves in order

    async def save(self, record: Record) -> None:
        """The first terminal record of a job is final."""
        head = jsonl.encode(msgspec.structs.replace(record, commentary="", result=""))
        ended = time.time() if record.terminal else None
        row = (record.id, record.created, ended, head, record.commentary, record.result)
        await self._transact(lambda db: db.execute(SAVE, row))

    async def load(self, job_id: str) -> Record | None:
        record = await self._read(job_id)
        return record and await self._checked(record)

    async def heads(self, *, unfinished: bool = False) -> list[Record]:
        """Newest first, and perhaps without their commentary and results."""

        def read(db: sqlite3.Connection) -> list[Record]:
            query = "SELECT record FROM jobs WHERE ended IS NULL OR NOT ? ORDER BY created DESC"
            rows = db.execute(query, (unfinished,))
            return [msgspec.json.decode(head, type=Record) for (head,) in rows]

        found = await self._transact(read) if self.path.exists() else []
        records = [await self._checked(record) for record in found]
        return [record for record in records if not (unfinished and record.terminal)]

    async def _read(self, job_id: str) -> Record | None:
        def read(db: sqlite3.Connection) -> Record | None:
            query = "SELECT record, commentary, result FROM jobs WHERE id = ?"
            if not (row := db.execute(query, (job_id,)).fetchone()):
                return None
            record = msgspec.json.decode(row[0], type=Record)
            record.commentary, record.result = row[1:]
            return record

        return await self._transact(read) if self.path.exists() else None

    async def _checked(self, record: Record) -> Record:
        """Close the record of a job whose owner has ended, unless the owner did so just before."""
        if record.terminal or control.is_alive(record.owner):
            return record
        if not (record := await self._read(record.id) or record).terminal:
            with suppress(ToolError):
                await self.save(record := record.orphaned())
        return record

    async def _transact(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await trio.to_thread.run_sync(self._run, operation, limiter=self._one_at_a_time)
        except (sqlite3.Error, OSError, msgspec.DecodeError) as error:
            fix = "free some disk space, make it writable or, if it is damaged, move it away"
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                fix = "call again, or end the bridge that is stuck with it open"
            message = f"the job store {self.path} cannot be used ({error}); {fix}"
            raise ToolError("job_store_unavailable", message) from None

    def _run(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        if not self.path.exists():
            state.private_dir(self.path.parent)
            os.close(os.open(self.path, os.O_CREAT, 0o600))  # SQLite would make it 0644
        with closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT)) as db, db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise ToolError(
                    "job_store_too_new",
                    f"the job store {self.path} is from a newer mcp-agents; upgrade this one",
                )
            db.execute("PRAGMA secure_delete = ON")
            if version < VERSION:
                db.executescript(f"BEGIN IMMEDIATE; {SCHEMA}; PRAGMA user_version = {VERSION}")
            expired, cutoff = "FROM jobs WHERE ended < ?", (time.time() - RETENTION,)
            if db.execute(f"SELECT 1 {expired}", cutoff).fetchall():  # Readers take no write lock.
                db.execute(f"DELETE {expired}", cutoff)
            return operation(db)


async def expire_hourly(provider_root: Path) -> None:
    """Opening a store deletes what has expired in it, but some projects are never used again."""
    for pause in itertools.chain([60], itertools.repeat(3600)):
        await trio.sleep(pause)
        for path in provider_root.glob(f"projects/*/v1/{FILE_NAME}"):
            with suppress(ToolError):
                await Store(path.parent).heads(unfinished=True)
