"""MCP against real servers built on the official SDK, over both transports."""

import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from mcp import MCPError

from dispatch.testing import call, run_until_idle
from dispatch.toolkit.mcp import mcp_tools, tool_name
from dispatch.tools import NAME, Approval, ToolError, ToolsUnavailable
from tests.dispatch.engine.helpers import results, run
from tests.dispatch.providers.helpers import render, request_of
from tests.support.processes import wait_for

SCRIPT = Path(__file__).with_name("mcp_server.py")
database_free = pytest.mark.database_free


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Rig:
    """One test server, configured as "test"."""

    def __init__(self, transport, folder, settings):
        self.folder = folder
        self.settings = settings
        self.process = self.listener = None
        self.entry = {"command": sys.executable, "args": [SCRIPT, folder], "env": {"GIVEN": "1"}}
        if transport == "http":
            self.listener = socket.create_server(("127.0.0.1", 0))
            url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/mcp"
            self.entry = {"url": url, "headers": {"Authorization": "Bearer made-up"}}
            self.restart()
        self.configure()

    def configure(self, **entry):
        servers = {"test": self.entry | entry}
        self.settings.NOETA = getattr(self.settings, "NOETA", {}) | {"MCP_SERVERS": servers}

    def restart(self):
        """What a supervisor does for an HTTP server. A stdio server is the worker's to restart."""
        if self.listener:
            self.stop()
            number = self.listener.fileno()
            command = [sys.executable, SCRIPT, self.folder, str(number)]
            self.process = subprocess.Popen(command, pass_fds=[number])

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    @property
    def pids(self):
        return [int(line) for line in self.lines("pids")]

    def tool(self, name):
        (tool,) = mcp_tools("test", only=[name]).tools()
        return tool


@pytest.fixture(params=["stdio", "http"])
def rig(request, tmp_path, settings):
    rig = Rig(request.param, tmp_path, settings)
    yield rig
    rig.configure()
    rig.stop()
    if rig.listener:
        rig.listener.close()
    wait_for(lambda: all(map(is_gone, rig.pids)))


stdio_only = pytest.mark.parametrize("rig", ["stdio"], indirect=True)


@database_free
def test_tools_are_listed_and_called_on_one_connection(rig, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    tools = {tool.name: tool for tool in mcp_tools("test").tools()}
    assert {(tool.effect, tool.approval) for tool in tools.values()} == {("external", Approval())}
    assert len(tools) == 16 and "test__broken" not in tools
    assert list(json.loads(tools["test__add"].schema.parameters)["properties"]) == ["b", "a"]
    assert tools["test__add"](a=1, b=2) == "3"
    for name in ("a.b", "a_b", "é" * 99):
        assert tools[tool_name("test", name)]() == name
    assert tools["test__structured"]() == '{"total": 3}'
    assert tools["test__picture"]() == "A cat:\n[image content, which cannot be shown]"
    for name, text in (("refuse", "No."), ("reject", "Not like that.")):
        with pytest.raises(ToolError, match=text):
            tools[f"test__{name}"]()
    if rig.listener:
        assert tools["test__header"]() == "Bearer made-up"
    else:
        inherited = tools["test__environment"]().split()
        assert "GIVEN" in inherited and "OPENAI_API_KEY" not in inherited
    assert len(rig.pids) == 1
    schemas = tuple(tool.schema for tool in tools.values())
    for api in ("anthropic", "chat", "responses"):
        assert len(render(api, request_of(tools=schemas))["tools"]) == len(tools)


@database_free
@stdio_only
def test_arguments_are_validated_without_fetching_references(rig):
    add, either, remote = (rig.tool(name).signature for name in ("add", "either", "remote"))
    assert add.parse('{"a": 1, "b": 2}') == {"a": 1, "b": 2}
    (rig.folder / "ref.json").write_text("{}")
    for signature, arguments, problem in [
        (add, '{"a": "1", "b": 2}', r"\$.a: '1' is not of type 'integer'"),
        (add, '{"a": 1}', "'b' is a required property"),
        (add, "[1]", "must be a JSON object"),
        (add, '{"a": 1 "b": 2}', "delimiter"),
        (either, "{}", "not valid under any"),
        (remote, '{"x": 1}', "cannot be followed"),
    ]:
        with pytest.raises(ValueError, match=problem):
            signature.parse(arguments)
    with pytest.raises(ToolsUnavailable, match="has no tool absent"):
        rig.tool("absent")


@database_free
def test_names_are_legal_unique_and_the_same_in_every_release():
    pairs = [("a", "b__c"), ("a__b", "c"), ("a_", "b"), ("a", "_b"), ("a", "x.y"), ("a", "x/y")]
    pairs += [("a", "x_y"), ("a b", ""), ("a", "z" * 99), ("a", "z" * 100), ("a", "\ud83d")]
    names = [tool_name(*pair) for pair in pairs]
    assert all(map(NAME.fullmatch, names)) and len(set(names)) == len(pairs)
    assert (names[0], names[4]) == ("a__b__c", "a__x_y_33d28034")


@database_free
@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (None, 'Add "test"'),
        ({}, '"command" or "url"'),
        ({"command": ["a", "b"]}, "one string"),
        ({"url": "SECRET"}, "http://"),
        ({"command": "a", "environment": {"KEY": "SECRET"}}, "unknown field `environment`"),
        ({"command": "a", "approval": None}, "only for a tool"),
        ({"command": "a", "tools": {"add": {"approval": "boss"}}}, "boss"),
        ({"command": "a", "tools": {"add": {"effect": "atomic"}}}, "atomic"),
        ({"command": "/no/such/program", "args": ["SECRET"]}, "not answering"),
        ({"command": "true", "cwd": "/no/such/folder"}, "FileNotFoundError"),
        ({"command": "sleep", "args": ["600"], "connect_timeout": 0.2}, "TimeoutError"),
    ],
)
def test_a_server_that_cannot_be_used_says_why(settings, entry, problem):
    settings.NOETA = {"MCP_SERVERS": {} if entry is None else {"test": entry}}
    with pytest.raises(ToolsUnavailable, match=problem) as raised:
        mcp_tools("test").tools()
    assert "SECRET" not in str(raised.value)


@database_free
def test_a_hung_call_meets_its_deadline_and_spares_its_neighbours(rig):
    rig.configure(tools={"hang": {"timeout": 0.3}})
    with ThreadPoolExecutor(20) as pool:
        waiting = [pool.submit(rig.tool("wait")) for _ in range(20)]
        wait_for(lambda: len(rig.lines("calls")) == 20)
        with pytest.raises(TimeoutError):
            rig.tool("hang")()
        (rig.folder / "go").touch()
        assert {each.result() for each in waiting} == {"wait"}
    assert rig.tool("add")(a=1, b=1) == "2"


@database_free
@stdio_only
def test_a_frozen_server_is_killed_and_replaced(rig):
    rig.configure(tools={"freeze": {"timeout": 0.3}})
    with pytest.raises(TimeoutError):
        rig.tool("freeze")()
    assert rig.tool("add")(a=1, b=1) == "2"
    wait_for(lambda: is_gone(rig.pids[0]))


@database_free
def test_a_server_that_dies_in_a_call_or_while_idle_is_reconnected(rig):
    add = rig.tool("add")
    with pytest.raises(MCPError):
        rig.tool("die")()
    rig.restart()
    assert add(a=1, b=1) == "2"
    os.kill(rig.pids[-1], signal.SIGKILL)
    wait_for(lambda: is_gone(rig.pids[-1]))
    rig.restart()
    assert add(a=2, b=2) == "4"
    assert rig.lines("calls") == ["die", "add", "add"]


@database_free
@pytest.mark.parametrize("rig", ["http"], indirect=True)
def test_a_call_that_was_never_sent_is_a_clean_refusal(rig):
    add = rig.tool("add")
    rig.stop()
    rig.listener.close()
    with pytest.raises(ToolError, match="not sent"):
        add(a=1, b=1)


@database_free
@stdio_only
def test_a_frozen_server_under_a_launcher_does_not_outlive_a_killed_worker(rig):
    entry = {"command": "sh", "args": ["-c", '"$@"; true', "sh", sys.executable]}
    entry["args"] += [str(SCRIPT), str(rig.folder)]
    code = (
        "from django.conf import settings\n"
        f"settings.configure(NOETA={{'MCP_SERVERS': {{'test': {entry!r}}}}})\n"
        "from dispatch.toolkit.mcp import mcp_tools\n"
        "mcp_tools('test', only=['freeze']).tools()[0]()"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as worker:
        try:
            wait_for(lambda: rig.lines("calls"))
        finally:
            worker.kill()
    wait_for(lambda: is_gone(rig.pids[0]))


def test_a_task_needs_approval_unless_the_settings_waive_it(rig, noeta):
    rig.configure(tools={"a_b": {"effect": "read", "approval": None}})
    calls = [call("test__a_b"), call("test__add", a="x", b=2), call("test__add", a=1, b=2)]
    task = run(noeta, [calls, "Done."], tools=[mcp_tools("test")])
    (ask,) = noeta.asks(task)
    assert (ask.kind, rig.lines("calls")) == ("approval", ["a_b"])
    noeta.approve(ask.id, {"a": 5, "b": 2})
    run_until_idle()
    assert noeta.state(task).answer == "Done."
    by_call = sorted(results(noeta, task), key=lambda result: result.call_id)
    assert [result.failure for result in by_call] == [None, "error", None]
    assert by_call[2].text.endswith("\n7")


@pytest.mark.parametrize("name", ["hang", "die"])
def test_a_call_that_a_server_may_have_made_is_parked(rig, noeta, system, name):
    waived = {"approval": None}
    rig.configure(tools={"hang": waived | {"timeout": 0.3}, "die": waived, "add": waived})
    script = [call(f"test__{name}"), call("test__add", a=1, b=2), "Done."]
    task = run(noeta, script, tools=[mcp_tools("test")])
    (ask,) = system.asks(task)
    assert ask.kind == "parked"
    if name == "die":
        rig.restart()
    system.resolve(ask.id, "failed")
    run_until_idle()
    assert (noeta.state(task).answer, rig.lines("calls")) == ("Done.", [name, "add"])


@stdio_only
def test_a_task_stops_while_its_server_is_down_and_resumes(rig, noeta):
    rig.configure(command="false")
    task = run(noeta, ["Done."], tools=[mcp_tools("test")])
    assert noeta.state(task).runtime.stop.code == "tools_unavailable"
    rig.configure()
    noeta.resume(task)
    run_until_idle()
    assert noeta.state(task).answer == "Done."


@database_free
def test_a_credential_that_the_server_repeats_is_hidden(rig):
    # Each is a text that this server sends back.
    said = {"reject": "Not like that.", "picture": "which cannot be shown"}
    if rig.listener:
        rig.configure(headers={"Authorization": "Bearer made-up-token"})
        assert rig.tool("header")() == "Bearer [hidden]"
        return
    rig.configure(env={"CRM_TOKEN": said["reject"], "CRM_REGION": said["picture"]})
    with pytest.raises(ToolError, match=r"^\[hidden\]$"):
        rig.tool("reject")()
    assert said["picture"] in rig.tool("picture")()
