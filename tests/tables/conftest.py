from dataclasses import dataclass

import pytest

from app.core.errors import FitlineError
from app.tables import ReadOptions, Storage, Stored, ingest, limits, read_rows


@dataclass(frozen=True)
class Dataset:
    stored: Stored
    storage: Storage

    @property
    def rows(self):
        return read_rows(self.stored, self.storage, 0, self.stored.rows)

    @property
    def columns(self):
        return {column.name: column for column in self.stored.columns}

    @property
    def types(self):
        return {column.name: column.type for column in self.stored.columns}

    @property
    def notes(self):
        return {note.code: note.detail for note in self.stored.notes}

    def __getitem__(self, name):
        return [row[name] for row in self.rows]


@pytest.fixture
def storage(tmp_path):
    return Storage(str(tmp_path / "parts"))


@pytest.fixture
def read(storage):
    def read(data, *, max_bytes=1 << 30, extends=None, **options):
        body = [data.encode() if isinstance(data, str) else data]
        base = extends and extends.stored
        stored = ingest(body, ReadOptions(**options), storage, max_bytes=max_bytes, extends=base)
        # As the database gives it back.
        return Dataset(Stored.model_validate_json(stored.model_dump_json()), storage)

    return read


@pytest.fixture
def refusal(read, storage):
    """The error that a file earns, having checked that it left nothing behind."""

    def refusal(data, **options):
        before = set(storage.list())
        with pytest.raises(FitlineError) as raised:
            read(data, **options)
        assert set(storage.list()) == before
        return raised.value

    return refusal


@pytest.fixture
def small_parts(monkeypatch):
    """So that a file of a few megabytes has several pieces."""
    monkeypatch.setattr(limits, "PART_BYTES", 1 << 16)
