"""SQLite, which the processes of one machine can share."""

import fcntl
import os
import sqlite3
import time
from pathlib import Path

from tailrace.storage.database import LOCK_TIMEOUT, Database

FILE_NAME = "tailrace.db"


class Sqlite(Database):
    """A node's claim is a lock on a file of its own, which the kernel releases however the process ends."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        super().__init__(str(self.path), (sqlite3.Error,))
        self._claims = folder / "nodes"
        self._claim: int | None = None

    def exists(self) -> bool:
        return self.path.exists()

    def claim(self) -> None:
        if self._claim is None:
            self._claims.mkdir(exist_ok=True)
            self._claim = os.open(self._claims / f"{self.node}.lock", os.O_CREAT | os.O_RDWR, 0o600)
            fcntl.flock(self._claim, fcntl.LOCK_EX)

    def departed(self, nodes: set[int]) -> set[int]:
        alive = {path.stem for path in self._claims.glob("*.lock") if _is_held(path)} if nodes else set()
        return {node for node in nodes if str(node) not in alive}

    def close(self) -> None:
        super().close()
        if self._claim is not None:
            os.close(self._claim)
            self._claim = None
            _is_held(self._claims / f"{self.node}.lock")

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Closing any descriptor of an existing file would drop the locks that this process has on it.
        if not self.path.exists():
            self.path.touch(0o600)
        return sqlite3.connect(self.path, timeout=LOCK_TIMEOUT, isolation_level=None, check_same_thread=False)

    def _prepare(self) -> None:
        self.run("PRAGMA page_size = 16384")  # for a new file: only two records would fit a page of the usual size
        deadline = time.monotonic() + LOCK_TIMEOUT
        while True:
            try:
                self.run("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this one statement does not wait for a lock by itself
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self.run("PRAGMA synchronous = FULL")

    def _begin(self, *, exclusive: bool) -> None:
        self.run("BEGIN IMMEDIATE" if exclusive else "BEGIN")

    def _has_table(self, name: str) -> bool:
        return bool(self.run("SELECT 1 FROM sqlite_master WHERE name = ?", name))


def _is_held(claim: Path) -> bool:
    """A claim that has lapsed is removed."""
    try:
        with claim.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            claim.unlink()
    except FileNotFoundError:
        pass
    except OSError:
        return True
    return False
