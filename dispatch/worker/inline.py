"""Running tasks on the caller's thread and connection, inside whatever transaction it is in."""

from django.db import Error

from dispatch.queue import leases
from dispatch.queue.claims import claim
from dispatch.queue.hold import Hold, Resources
from dispatch.queue.pools import OneConnection
from dispatch.worker.owners import Owners
from dispatch.worker.process import POLL_SECONDS
from dispatch.worker.runner import Runner
from ledger import db, sqlite
from ledger.fields import new_id


def run_until_idle(root: str | None = None) -> None:
    """Run the worker's own code on this thread, one task at a time, until nothing is ready.

    With `root`, it runs only that task and its children.
    """
    connection, holder, runner = db.current(), new_id(), Runner()
    pool = OneConnection(connection)
    resources = Resources(pool, pool, poll=POLL_SECONDS)
    try:
        while claimed := _claim(holder, root):
            runner.serve(Hold(claimed[0], resources), Owners())
            resources.outbox.flush()
            sqlite.checkpoint(connection)
    except BaseException:
        # As after a crash, except that nobody need wait for the lease to expire.
        try:
            leases.hand_back(holder, crashed=True)
        except Error:
            connection.close_if_unusable_or_obsolete()
        raise
    finally:
        pool.close()


def _claim(holder: str, root: str | None) -> list[leases.Lease]:
    """With one task at a time, a suspect has no neighbours to harm."""
    claimed = claim(holder, 1, "all", root)
    return claim(holder, 1, "all", root) if not claimed and leases.requeue_stale() else claimed
