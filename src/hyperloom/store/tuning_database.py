"""The tuning database: one SQLite file, which any number of runs may share."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from hyperloom.errors import InputError
from hyperloom.records.tuning import RocmlirRow, TritonProblem, TritonTuning, Tuning
from hyperloom.store.tuning_key import tuning_key

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"HLTN", "big")
LOCK_WAIT_S = 60
_KEY = "tool, kernel, arch, source_hash, compute_units, version, dtypes, shape, supports_split_k"
_COLUMNS = _KEY.split(", ")
_MATCH = " AND ".join(f"{column} = :{column}" for column in _COLUMNS)
_SCHEMA = (
    f"CREATE TABLE tunings (id INTEGER PRIMARY KEY AUTOINCREMENT, {_KEY}, entry, UNIQUE ({_KEY}))",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_INSERT = f"INSERT OR REPLACE INTO tunings ({_KEY}, entry) VALUES (:{', :'.join(_COLUMNS)}, :entry)"
_ENTRY: TypeAdapter[Tuning] = TypeAdapter(Tuning)


@dataclass(frozen=True)
class TuningDatabase:
    """Each method is one transaction, and raises InputError if the file cannot be used."""

    path: Path

    @classmethod
    def under(cls, runs_dir: Path) -> "TuningDatabase":
        return cls(runs_dir.absolute() / "tunings.sqlite")

    def everything(self) -> list[Tuning]:
        """In the order of writing."""
        with self._transaction(write=False) as connection:
            return _select(connection, "1", {})

    def related(self, problem: TritonProblem) -> list[TritonTuning]:
        """The tunings of kernels of this name on this architecture."""
        with self._transaction(write=False) as connection:
            condition = "tool = :tool AND kernel = :kernel AND arch = :arch"
            found = _select(connection, condition, tuning_key(problem).model_dump())
        return [each for each in found if isinstance(each, TritonTuning)]

    def add(self, rows: Iterable[RocmlirRow]) -> int:
        """Returns how many had a new key. Each of the others replaces an earlier row."""
        values = [_values(row) for row in rows]
        count = "SELECT count(*) FROM tunings"
        with self._transaction(write=True) as connection:
            [before] = connection.execute(count).fetchone()
            connection.executemany(_INSERT, values)
            return int(connection.execute(count).fetchone()[0] - before)

    def update(
        self, problem: TritonProblem, change: Callable[[TritonTuning | None], TritonTuning | None]
    ) -> None:
        """Replaces a problem's tuning with what `change` makes of it. None stands for no tuning."""
        key = tuning_key(problem).model_dump()
        with self._transaction(write=True) as connection:
            stored = (each for each in _select(connection, _MATCH, key) if isinstance(each, TritonTuning))
            if tuning := change(next(stored, None)):
                connection.execute(_INSERT, _values(tuning))
            else:
                connection.execute(f"DELETE FROM tunings WHERE {_MATCH}", key)

    @contextlib.contextmanager
    def _transaction(self, write: bool) -> Iterator[sqlite3.Connection]:
        try:
            if write:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite's default journal stays: WAL does not work where machines share a folder.
            with contextlib.closing(_connect(self.path if write or _exists(self.path) else None)) as file:
                file.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                is_ready = self._has_schema(file)
                if is_ready or write:
                    yield file if is_ready else _with_schema(file)
                    file.execute("COMMIT")
                else:
                    with contextlib.closing(_connect(None)) as empty:
                        yield _with_schema(empty)
        except OSError as error:
            raise InputError(f"cannot use {self.path}: {error.strerror}") from None
        except sqlite3.OperationalError as error:
            raise InputError(f"cannot use {self.path}: {error}") from None
        except (sqlite3.Error, ValidationError) as error:
            cause = "an entry cannot be read" if isinstance(error, ValidationError) else error
            raise InputError(f"{self.path} is damaged ({cause}); move it away to start afresh") from None

    def _has_schema(self, connection: sqlite3.Connection) -> bool:
        application, version, tables = (
            connection.execute(query).fetchone()[0]
            for query in (
                "PRAGMA application_id",
                "PRAGMA user_version",
                "SELECT count(*) FROM sqlite_master",
            )
        )
        if not (application or version or tables):
            return False
        if application != APPLICATION_ID:
            raise InputError(f"{self.path} is another program's database; move it away, or pass --runs-dir")
        if version > FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this release reads up to {FORMAT}; upgrade Hyperloom"
            )
        return True


def _exists(path: Path) -> bool:
    """Unlike `Path.exists`, this raises if a folder on the way is a file."""
    try:
        path.stat()
    except FileNotFoundError:
        return False
    return True


def _connect(path: Path | None) -> sqlite3.Connection:
    return sqlite3.connect(path or ":memory:", timeout=LOCK_WAIT_S, isolation_level=None)


def _with_schema(connection: sqlite3.Connection) -> sqlite3.Connection:
    for statement in _SCHEMA:
        connection.execute(statement)
    return connection


def _select(connection: sqlite3.Connection, condition: str, key: dict[str, object]) -> list[Tuning]:
    rows = connection.execute(f"SELECT entry FROM tunings WHERE {condition} ORDER BY id", key)
    return [_ENTRY.validate_json(entry) for (entry,) in rows]


def _values(tuning: Tuning) -> dict[str, object]:
    key = tuning_key(tuning.problem if isinstance(tuning, TritonTuning) else tuning)
    return key.model_dump() | {"entry": tuning.model_dump_json()}
