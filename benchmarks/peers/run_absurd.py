# /// script
# requires-python = ">=3.11"
# dependencies = ["absurd-sdk==0.5.1", "absurdctl==0.5.1", "psycopg[binary]==3.3.11"]
# ///
"""Absurd: the agent is a task; each model call and each tool call is a step.

The schema is the one bundled in absurdctl. Options: procs, workers (threads per process,
sharing its one connection), batch (tasks per claim), poll (seconds).
"""

import threading
import time

import psycopg
import workload as w
from absurd_sdk import Absurd
from absurdctl import BUNDLED_SCHEMA_SQL


class AbsurdPeer:
    FINISHED = "SELECT count(*) FROM absurd.t_agents WHERE state = 'completed'"

    def __init__(self, dsn, options):
        self.options, self.latency = options, 0
        self.conn = psycopg.connect(dsn, autocommit=True)
        self.app = Absurd(self.conn, queue_name="agents")
        if not w.scalar(self.conn, "SELECT to_regnamespace('absurd')"):
            self.conn.execute(BUNDLED_SCHEMA_SQL)
            self.app.create_queue()
        self.app.register_task(name="agent")(self.agent)

    def call_model(self, messages):
        if self.latency:
            time.sleep(self.latency)
        return w.model_message(messages)

    def agent(self, goal, ctx):
        messages = [w.user_message(goal)]
        while True:
            messages.append(reply := ctx.step("model", lambda: self.call_model(messages)))
            if reply["call"]:
                messages.append(ctx.step("tool", lambda: w.tool_message(reply["call"])))
            elif reply["content"] == w.QUESTION:
                messages.append(w.user_message(ctx.await_event(f"reply:{ctx.task_id}")))
            else:
                return reply["content"]

    def submit(self, goal):
        return self.app.spawn("agent", goal)

    def run(self, goal):
        task = self.submit(goal)
        self.app.work_batch()
        return task

    def answer(self, task):
        return self.app.fetch_task_result(task["task_id"]).result

    def serve(self):
        self.latency = self.options.get("latency", 0)
        threading.Thread(
            target=self.app.start_worker,
            daemon=True,
            kwargs={
                "worker_id": "bench",
                "concurrency": self.options["workers"],
                "batch_size": self.options.get("batch"),
                "poll_interval": self.options["poll"],
            },
        ).start()

    def is_waiting(self, task):
        return self.app.fetch_task_result(task["task_id"]).state == "sleeping"

    def reply(self, task, text):
        self.app.emit_event(f"reply:{task['task_id']}", text)

    @staticmethod
    def reader(dsn, options):  # the SDK has no call for this; its worker uses this function
        conn = psycopg.connect(dsn, autocommit=True)
        query = "SELECT state FROM absurd.get_task_checkpoint_states('agents', %s, %s)"
        return lambda task: w.results_in(
            state for (state,) in conn.execute(query, [task["task_id"], task["run_id"]])
        )


if __name__ == "__main__":
    w.main(
        AbsurdPeer,
        "absurd-sdk",
        tuned={
            "queue": {"procs": 4, "workers": 1, "batch": 10, "poll": 0.01},
            "wake": {"workers": 1, "poll": 0.01},
            "waiting": {"workers": 500, "poll": 0.05},
        },
    )
