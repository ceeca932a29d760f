# /// script
# requires-python = ">=3.11"
# dependencies = ["dbos==3.9.0", "sqlalchemy==2.1.10", "psycopg[binary]==3.3.11"]
# ///
"""DBOS: the agent is a workflow; each model call and each tool call is a step.

Options: procs, workers (per process, 0 = unlimited), poll (seconds), pool (connections),
aio=1 (queued tasks are coroutines rather than threads), ping=1 (DBOS's default check of a
pooled connection before each use).
"""

import asyncio
import os
import time

for name in [n for n in os.environ if n.startswith("DBOS")]:
    del os.environ[name]  # no hosted console, no exporters

import workload as w
from dbos import DBOS, DBOSClient, SetWorkflowID

latency = 0


@DBOS.step()
def call_model(messages):  # DBOS stores a step's result, not its arguments
    if latency:
        time.sleep(latency)
    return w.model_message(messages)


@DBOS.step()
def call_tool(call):
    return w.tool_message(call)


@DBOS.workflow()
def agent(goal):
    messages = [w.user_message(goal)]
    while True:
        messages.append(reply := call_model(messages))
        if reply["call"]:
            messages.append(call_tool(reply["call"]))
        elif reply["content"] == w.QUESTION:
            messages.append(w.user_message(DBOS.recv(timeout_seconds=600)))
        else:
            return reply["content"]


@DBOS.step()
async def call_model_async(messages):
    await asyncio.sleep(latency)
    return w.model_message(messages)


@DBOS.step()
async def call_tool_async(call):
    return w.tool_message(call)


@DBOS.workflow()
async def agent_async(goal):
    messages = [w.user_message(goal)]
    while (reply := await call_model_async(messages))["call"]:
        messages += reply, await call_tool_async(reply["call"])
    return reply["content"]


class Dbos:
    FINISHED = "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"

    def __init__(self, dsn, options):
        self.options, self.client = options, None
        if options.get("sender"):
            self.client = DBOSClient(system_database_url=dsn, application_name="bench")
            return
        DBOS(
            config={
                "name": "bench",
                "system_database_url": dsn,
                "enable_otlp": False,
                "log_level": "ERROR",
                "executor_id": str(os.getpid()),
                "sys_db_pool_size": options.get("pool", 20),
                "db_engine_kwargs": {"pool_pre_ping": bool(options.get("ping"))},
            }
        )
        DBOS.launch()

    def run(self, goal):
        with SetWorkflowID(goal):
            agent(goal)
        return goal

    def answer(self, task_id):
        return (self.client or DBOS).retrieve_workflow(task_id).get_status().output

    def serve(self):
        global latency
        latency = self.options.get("latency", 0)
        DBOS.register_queue(
            "agents",
            worker_concurrency=self.options["workers"] or None,
            polling_interval_sec=self.options["poll"],
        )

    def submit(self, goal):
        if self.client:
            where = {"queue_name": "agents", "workflow_name": "agent"}
            return self.client.enqueue(where, goal).get_workflow_id()
        workflow = agent_async if self.options.get("aio") else agent
        return DBOS.enqueue_workflow("agents", workflow, goal).get_workflow_id()

    def is_waiting(self, task_id):
        steps = self.client.list_workflow_steps(task_id, load_output=False)
        return any(step["function_name"] == "DBOS.sleep" for step in steps)  # recv's timeout

    def reply(self, task_id, text):
        self.client.send(task_id, text)

    @staticmethod
    def reader(dsn, options):
        client = DBOSClient(system_database_url=dsn)
        return lambda task_id: w.results_in(
            step["output"] for step in client.list_workflow_steps(task_id)
        )


if __name__ == "__main__":
    w.main(
        Dbos,
        "dbos",
        tuned={
            "queue": {"procs": 2, "workers": 8, "poll": 0.01, "pool": 4},
            "wake": {"workers": 0, "poll": 0.1},
            "waiting": {"workers": 0, "poll": 0.1, "pool": 5},
        },
    )
