"""Noeta for Django, on the bundled site's settings and through its public API.

The tool has the default effect, and tasks belong to an ordinary user whose permissions are
checked. Queued scenarios run on a real `noeta worker` cluster. Options: procs, processes.
"""

import atexit
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
import traceback

import django
import psutil
import workload as w
from django.core.management import call_command
from django.db import connections

HOME = tempfile.mkdtemp(prefix="noeta-bench-")
atexit.register(shutil.rmtree, HOME, ignore_errors=True)


def connect(dsn):
    os.environ.update(
        DATABASE_URL=dsn, NOETA_HOME=HOME, DJANGO_SETTINGS_MODULE="noeta_site.settings"
    )
    django.setup()


def open_client():
    from django.contrib.auth.models import Permission, User

    from dispatch.client import Client

    user, is_new = User.objects.get_or_create(username="bench")
    if is_new:
        user.user_permissions.add(Permission.objects.get(codename="start_task"))
    return Client(user)


def results_in(messages):
    return [message.text for message in messages if message.role == "tool"]


class Ours:
    FINISHED = "SELECT count(*) FROM noeta_task WHERE status = 'completed'"

    def __init__(self, dsn, options):
        self.options, self.latency, self.cluster = options, 0, None
        connect(dsn)
        from dispatch.agents import Agent, tool
        from dispatch.testing import ScriptedModel, call, run_until_idle

        if not options.get("sender"):
            call_command("migrate", verbosity=0)

        @tool
        def lookup(task: str, turn: int) -> str:
            """Look something up."""
            return w.tool(task, turn)

        def model(request):
            if self.latency:
                time.sleep(self.latency)
            messages = request.messages
            text, args = w.model(messages[0].text, len(messages), lambda: results_in(messages))
            return [text, call("lookup", **args)] if args else text

        Agent("bench", "Look things up.", tools=[lookup], model=ScriptedModel(model))
        self.client, self.run_until_idle = open_client(), run_until_idle

    def submit(self, goal):
        return self.client.start("bench", goal, conversation=goal.endswith("ask"))

    def run(self, goal):
        task_id = self.submit(goal)
        self.run_until_idle()
        return task_id

    def answer(self, task_id):
        return self.client.state(task_id).answer

    def serve(self):
        """Forked, not spawned, since the workload's counters are in shared memory."""
        from dispatch.models import Worker

        self.latency, processes = self.options.get("latency", 0), self.options["processes"]
        connections.close_all()
        parent = os.getpid()
        if (pid := os.fork()) == 0:
            try:
                multiprocessing.current_process().daemon = False
                threading.Thread(target=stop_without, args=(parent,), daemon=True).start()
                call_command("noeta", "worker", "--processes", str(processes), skip_checks=True)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        self.cluster = psutil.Process(pid)
        w.wait_until(lambda: Worker.objects.live().count() >= processes, limit=15)

    def largest_rss_mb(self):
        return max(each.memory_info().rss for each in self.cluster.children(recursive=True)) / 2**20

    def is_waiting(self, task_id):
        return self.client.task(task_id).status == "suspended"

    def reply(self, task_id, text):
        self.client.send(task_id, text)

    @staticmethod
    def reader(dsn, options):
        connect(dsn)
        client = open_client()
        return lambda task_id: results_in(client.messages(task_id))


def stop_without(parent):
    while os.getppid() == parent:
        time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    w.main(
        Ours,
        "django-noeta",
        tuned={
            "queue": {"procs": 2, "processes": 1},
            "wake": {"processes": 1},
            "waiting": {"processes": 1},
        },
    )
