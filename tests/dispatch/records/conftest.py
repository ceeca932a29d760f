from tests.ledger.conftest import frequent_snapshots

__all__ = ["frequent_snapshots"]
