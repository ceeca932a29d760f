"""The recipes of docs/operations.md and docs/testing.md, run as they are printed."""

import logging
import unittest
from uuid import UUID

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from dispatch.agents import Agent, tool
from dispatch.providers.base import ProviderError, Reply
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger import observers
from ledger.messages import Usage
from tests.support.pages import blocks
from tests.support.processes import ROOT


def defined_by(page, *markers):
    names = {"__name__": "recipe"}
    for marker in markers:
        (block,) = (block for block in blocks(ROOT / "docs" / page) if marker in block.text)
        exec(block.text, names)
    return names


@tool(effect="read")
def look(broken: bool) -> str:
    if broken:
        raise KeyError("detail")
    return "private"


def test_the_observer_makes_one_trace_of_a_tree(noeta):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = defined_by("operations.md", "class Tracing")["Tracing"]()
    tracing.tracer = provider.get_tracer("test")
    child = Agent("child", model=ScriptedModel([Reply("Hi", usage=Usage(7, 3))], name="small"))
    script = [
        [call("look", broken=False), call("look", broken=True)],
        call("delegate", tasks=[{"agent": "child", "goal": "Go"}]),
        ProviderError("invalid_request", "No."),
    ]
    Agent("a", tools=[look], subagents=[child], model=ScriptedModel(script, name="big"))
    task, unsubscribe = noeta.start("a", "Go"), observers.subscribe(tracing)
    try:
        run_until_idle()
    finally:
        unsubscribe()

    spans = exporter.get_finished_spans()
    assert [(span.name, span.status.is_ok) for span in spans] == [
        ("chat big", True),
        ("execute_tool look", True),
        ("execute_tool look", False),
        ("chat big", True),
        ("chat small", True),
        ("chat big", False),
    ]
    assert {span.context.trace_id for span in spans} == {UUID(task).int}
    asked, replied = noeta.events(task)[3:5]
    assert (spans[0].start_time, spans[0].end_time) == (asked.at * 1000, replied.at * 1000)
    assert spans[4].attributes["gen_ai.usage.input_tokens"] == 7
    assert tracing.started == {} and not any("private" in span.to_json() for span in spans)


def test_the_log_format_shows_the_task_and_seq(noeta, caplog):
    options = defined_by("operations.md", "LOGGING = ")["LOGGING"]["formatters"]["noeta"]
    assert options.pop("()") == "logging.Formatter"
    formatter = logging.Formatter(**options)
    Agent("a", tools=[look], model=ScriptedModel([call("look", broken=True), "Done."]))
    task = noeta.start("a", "Go")
    run_until_idle()

    (line,) = map(formatter.format, caplog.records)
    assert line.startswith(f"ERROR noeta.engine task={task} seq=6 Tool look failed")
    assert "KeyError: 'detail'" in line
    assert "task=- seq=-" in formatter.format(logging.makeLogRecord({}))


def test_the_manuals_test_case_passes(transactional_db):
    case = defined_by("testing.md", "def close_account", "class AccountsTests")["AccountsTests"]
    result = unittest.defaultTestLoader.loadTestsFromTestCase(case).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures) == (2, [], [])
