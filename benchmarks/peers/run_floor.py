# /// script
# requires-python = ">=3.11"
# dependencies = ["psycopg[binary]==3.3.11"]
# ///
"""The floor: no framework, two autocommit INSERTs (seven event rows) per turn."""

import json
import uuid

import psycopg
import workload as w

SCHEMA = """CREATE TABLE IF NOT EXISTS events (
    task uuid, seq integer, kind text NOT NULL, body jsonb NOT NULL,
    at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (task, seq))"""


class Floor:
    def __init__(self, dsn, options):
        self.conn = psycopg.connect(dsn, autocommit=True)
        self.conn.execute(SCHEMA)

    def run(self, goal):
        task, messages, seq = uuid.uuid4(), [w.user_message(goal)], 0

        def commit(**events):
            nonlocal seq
            values = []
            for kind, body in events.items():
                seq += 1
                values += task, seq, kind, json.dumps(body)
            rows = ", ".join(["(%s, %s, %s, %s)"] * len(events))
            self.conn.execute(f"INSERT INTO events (task, seq, kind, body) VALUES {rows}", values)

        commit(message=messages[0])
        while call := (reply := w.model_message(messages))["call"]:
            ref = {"call": call["id"]}
            commit(model_started=ref, message=reply, model_finished=ref, tool_started=ref)
            messages += reply, w.tool_message(call)
            commit(message=messages[-1], tool_finished=ref, turn_finished=ref)
        commit(message=reply, task_finished={})
        return task

    def messages(self, task):
        query = "SELECT body FROM events WHERE task = %s AND kind = 'message' ORDER BY seq"
        return [body for (body,) in self.conn.execute(query, [task])]

    def answer(self, task):
        return self.messages(task)[-1]["content"]

    @staticmethod
    def reader(dsn, options):
        floor = Floor(dsn, options)
        return lambda task: w.results_in(floor.messages(task))


if __name__ == "__main__":
    w.main(Floor, "psycopg", skip=dict.fromkeys(("queue", "wake", "waiting"), "no queue"))
