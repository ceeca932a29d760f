"""The faults. Each is aimed only at processes and servers that this run started."""

import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil
import psycopg
from django.db import connection

from dispatch.models import Worker
from tests.chaos.people import persist
from tests.support.processes import Cluster, is_gone

LEASE_SECONDS = 1.5


class Saboteur(threading.Thread):
    """Keeps two clusters of two workers going, and does `count` things to them."""

    def __init__(self, rng, count, postgres, **environ):
        super().__init__(daemon=True)
        self.rng, self.count, self.postgres, self.environ = rng, count, postgres, environ
        self.clusters = [self._new_cluster().wait_until_ready() for _ in range(2)]
        self.done = Counter()
        self.error = None

    def run(self):
        faults = [self.kill_worker] * 4 + [self.freeze_worker] * 2 + [self.kill_cluster]
        if self.postgres:
            faults += [self.drop_connections] * 2 + [self.restart_database]
        try:
            while (left := self.count - self.done.total()) > 0:
                for fault in self.rng.sample(faults, min(left, len(faults))):
                    time.sleep(self.rng.uniform(0.2, 1.2))
                    fault()
                    self.done[fault.__name__] += 1
        except Exception as error:
            self.error = error
        finally:
            connection.close()

    def close(self):
        for cluster in self.clusters:
            cluster.kill()

    def kill_worker(self):
        with suppress(psutil.NoSuchProcess):
            self._busy_worker().kill()

    def freeze_worker(self):
        with suppress(psutil.NoSuchProcess):
            worker = self._busy_worker()
            worker.send_signal(signal.SIGSTOP)
            thaw = threading.Timer(self.rng.uniform(0.5, 3) * LEASE_SECONDS, _thaw, [worker])
            thaw.start()

    def kill_cluster(self):
        index = self.rng.randrange(len(self.clusters))
        self.clusters[index].kill()
        self.clusters[index] = self._new_cluster()

    def drop_connections(self):
        with psycopg.connect(self.postgres.url, autocommit=True) as admin:
            admin.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )

    def restart_database(self):
        self.postgres.stop()
        time.sleep(self.rng.uniform(0, 2) * LEASE_SECONDS)
        self.postgres.start()

    def _new_cluster(self):
        return Cluster("tests.chaos.app", processes=2, lease=LEASE_SECONDS, **self.environ)

    def _busy_worker(self):
        """One that holds tasks, if any does."""
        for _ in range(600):
            self._check_clusters()
            held = persist(lambda: dict(Worker.objects.values_list("pid", "tasks")))
            ours = [each for cluster in self.clusters for each in cluster.family()]
            workers = [each for each in ours if each.pid in held and not is_gone(each)]
            if workers:
                return self.rng.choice([each for each in workers if held[each.pid]] or workers)
            time.sleep(0.1)
        raise AssertionError("No worker came back.")

    def _check_clusters(self):
        for cluster in self.clusters:
            assert cluster.process.poll() is None, cluster.output


def _thaw(worker):
    # On SQLite it may have been killed for holding the write lock.
    with suppress(psutil.NoSuchProcess):
        worker.send_signal(signal.SIGCONT)
