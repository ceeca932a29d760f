# /// script
# requires-python = ">=3.11"
# dependencies = ["noeta-sdk==0.6.42", "noeta-runtime==0.6.42", "psycopg[binary]==3.3.11"]
# ///
"""Noeta on its Postgres back end, with one tool and no plugins.

Options: procs, workers (threads per process), poll (seconds), inline=1 (wake: the
sender drives the turn itself).
"""

import json
import tempfile
import time
import warnings
from pathlib import Path

import workload as w
from noeta import sdk
from noeta.sdk.providers import ModelSpec

warnings.filterwarnings("ignore", "ripgrep")  # for file tools this agent does not have
WORKSPACE = tempfile.TemporaryDirectory()  # stays empty
MODEL = ModelSpec("scripted", 100_000_000, 4096, 0.0, 0.0, 0.0, 0.0)  # never compacts
ARGUMENTS = {
    "type": "object",
    "required": ["task", "turn"],
    "properties": {"task": {"type": "string"}, "turn": {"type": "integer"}},
}


@sdk.tool(name="lookup", version="1", risk_level="low", input_schema=ARGUMENTS)
def lookup(arguments, ctx):
    return sdk.ToolResult(success=True, output=w.tool(**arguments))


class Provider:
    latency = 0

    def complete(self, request):
        if self.latency:
            time.sleep(self.latency)
        messages = request.messages
        text, args = w.model(
            messages[0].content[0].text,
            len(messages),
            lambda: [
                b.output for m in messages for b in m.content if isinstance(b, sdk.ToolResultBlock)
            ],
        )
        content = [sdk.TextBlock(text=text)]
        if args:
            content.append(
                sdk.ToolUseBlock(call_id=w.call_id(args), tool_name="lookup", arguments=args)
            )
        return sdk.LLMResponse(
            stop_reason="tool_use" if args else "end_turn",
            content=content,
            usage=sdk.Usage(uncached=150 * len(messages), output=50),
        )


class Noeta:
    FINISHED = "SELECT count(*) FROM events WHERE type = 'TaskCompleted'"

    def __init__(self, dsn, options):
        self.options, self.provider = options, Provider()
        self.client = sdk.Client(
            sdk.Options(
                system_prompt="Look things up.",
                allowed_tools=(lookup,),
                plugins=(),
                permission_mode="bypassPermissions",
            ),
            provider=self.provider,
            model="scripted",
            workspace_dir=Path(WORKSPACE.name),
            multi_turn=bool(options.get("multi_turn")),
            host_config=sdk.HostConfig(
                storage_path=dsn,
                extra_models={"scripted": MODEL},
                otlp_traces=None,
                environment_enabled=False,
                skill_usage_ranking=False,
            ),
        )

    def run(self, goal):
        return self.client.start(goal=goal).task_id

    def answer(self, task_id):
        return self.client.task_answer(task_id)

    def serve(self):
        self.provider.latency = self.options.get("latency", 0)
        self.client.start_workers(self.options["workers"], poll_interval=self.options["poll"])

    def submit(self, goal):
        seeded = self.client.seed_start(goal=goal)
        self.client.dispatch_seeded(seeded)
        return seeded.task_id

    def is_waiting(self, task_id):
        return self.client.task_status(task_id).status == "suspended"

    def reply(self, task_id, text):
        if self.options.get("inline"):
            self.client.send_goal(task_id, goal=text)
        else:
            self.client.dispatch_seeded(self.client.seed_send_goal(task_id, goal=text))

    @staticmethod
    def reader(dsn, options):
        client = Noeta(dsn, options).client
        return lambda task_id: [
            json.loads(m.output)
            for m in client.messages(task_id)
            if isinstance(m, sdk.ToolResultView)
        ]


if __name__ == "__main__":
    w.main(
        Noeta,
        "noeta-sdk",
        tuned={
            "queue": {"procs": 3, "workers": 1, "poll": 0.1},
            "wake": {"multi_turn": 1, "workers": 1, "poll": 0.01},
            "waiting": {"workers": 250, "poll": 1},
        },
    )
