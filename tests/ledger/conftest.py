import pytest

from ledger import snapshot


@pytest.fixture
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(snapshot, "EVENTS_PER_SNAPSHOT", 7)
    monkeypatch.setattr(snapshot, "_BYTES_PER_EVENT", 10**9)
