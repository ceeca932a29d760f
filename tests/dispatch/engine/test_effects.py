import asyncio
import threading

import pytest
from django.contrib.auth.models import Group, Permission
from django.core.exceptions import PermissionDenied, ValidationError
from django.db import connection, connections, transaction

from dispatch.agents import Agent, ToolContext, ToolError, tool
from dispatch.client import Client, Forbidden
from dispatch.engine import execution
from dispatch.testing import ScriptedModel, call, run_until_idle
from ledger.models import Event
from tests.dispatch.engine.helpers import (
    Crash,
    payloads,
    results,
    rows,
    run,
    run_through_crashes,
    texts,
)
from tests.support.processes import wait_for

SCRIPT = [call("act"), "Done."]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(execution, "_PAUSES", (0, 0, 0))


def failing(effect, errors, **options):
    """A tool that writes a row, then raises each of `errors` in turn."""
    keys = []

    @tool(effect=effect, **options)
    def act(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        Group.objects.create(name=f"attempt {len(keys)}")
        if len(keys) <= len(errors):
            raise errors[len(keys) - 1]
        return "acted"

    return act, keys


def start(client, act):
    Agent("a", tools=[act], model=ScriptedModel(SCRIPT))
    return client.start("a", "Go")


@pytest.mark.parametrize(
    ("effect", "left"),
    [("read", 2), ("atomic", 1), ("idempotent", 2)],
)
def test_after_a_crash_a_safe_call_runs_again_with_the_same_key(noeta, effect, left):
    act, keys = failing(effect, [Crash()])
    task = start(noeta, act)
    assert run_through_crashes() == 1
    assert (len(keys), len(set(keys)), len(rows())) == (2, 1, left)
    assert (texts(noeta, task), len(payloads(task, "StepAttemptAbandoned"))) == (["acted"], 1)
    assert noeta.state(task).governance.tool_calls == 1


@pytest.mark.parametrize("error", [Crash(), RuntimeError("secret"), SystemExit()])
@pytest.mark.parametrize(
    ("outcome", "runs", "failure"), [("done", 1, None), ("retry", 2, None), ("failed", 1, "error")]
)
def test_an_external_call_in_doubt_is_parked_for_an_operator(
    noeta, make_user, error, outcome, runs, failure
):
    act, keys = failing("external", [error])
    task = start(noeta, act)
    run_through_crashes()
    ask = noeta.asks(task).get()
    assert (ask.kind, ask.tool, "may still land late" in ask.prompt) == ("parked", "act", True)
    with pytest.raises(Forbidden):
        noeta.resolve(ask.id, outcome)

    Client(make_user("operator", "operate_task")).resolve(ask.id, outcome)
    run_until_idle()
    assert (len(keys), results(noeta, task)[0].failure) == (runs, failure)
    assert noeta.state(task).answer == "Done."


def test_cancelling_a_parked_task_says_that_the_call_may_have_happened(noeta):
    task = run(noeta, SCRIPT, tools=[failing("external", [OSError()])[0]])
    noeta.cancel(task)
    run_until_idle()
    assert results(noeta, task)[0].failure == "unknown"


@pytest.mark.parametrize(("failures", "status"), [(3, "completed"), (4, "suspended")])
def test_an_idempotent_call_is_retried_a_few_times_then_parked(noeta, failures, status):
    act, keys = failing("idempotent", [OSError()] * failures)
    task = run(noeta, SCRIPT, tools=[act])
    assert (len(keys), len(set(keys)), noeta.state(task).status) == (4, 1, status)


@pytest.mark.parametrize("effect", ["read", "atomic"])
def test_only_an_exceptions_class_reaches_the_model_and_the_log(noeta, caplog, effect):
    task = run(noeta, SCRIPT, tools=[failing(effect, [KeyError("sk-secret")])[0]])
    assert "KeyError" in texts(noeta, task)[0]
    assert not Event.objects.filter(payload__contains="sk-secret").exists()
    (record,) = [each for each in caplog.records if each.exc_info]
    assert (record.task_id, record.seq, "sk-secret" in caplog.text) == (task, 6, True)
    assert len(rows()) == (effect == "read")


@pytest.mark.parametrize("effect", ["external", "atomic"])
@pytest.mark.parametrize("kind", [ToolError, ValidationError, PermissionDenied, Group.DoesNotExist])
def test_a_clean_refusal_goes_to_the_model(noeta, effect, kind):
    task = run(noeta, SCRIPT, tools=[failing(effect, [kind("Not today.")])[0]])
    assert (texts(noeta, task), noeta.state(task).status) == (["Not today."], "completed")
    assert len(rows()) == (effect == "external")


@pytest.mark.parametrize(
    ("effect", "status"),
    [("read", "completed"), ("atomic", "completed"), ("external", "suspended")],
)
def test_a_timeout_ends_by_the_effect_and_shuts_out_late_writes(noeta, effect, status):
    go_on, late = threading.Event(), []

    @tool(effect=effect, timeout=0.3)
    def act() -> None:
        with transaction.atomic():
            Group.objects.create(name="early")
            go_on.wait(20)
            try:
                Group.objects.create(name="late")
            except Exception as error:
                late.append(error)

    task = run(noeta, SCRIPT, tools=[act])
    go_on.set()
    wait_for(lambda: late)
    assert (rows(), noeta.state(task).status) == ([], status)


def test_an_async_tool_can_use_the_orm_and_time_out(noeta, owner):
    @tool(effect="read", timeout=1)
    async def act(ctx: ToolContext, hang: bool) -> str:
        await asyncio.sleep(60 * hang)
        return f"{ctx.subject.name} {await Group.objects.acount()} {ctx.user} {ctx.context}"

    script = [call("act", hang=False), call("act", hang=True), "."]
    Agent("a", tools=[act], model=ScriptedModel(script))
    task = noeta.start("a", "Go", subject=Group.objects.create(name="g"), context=[1])
    run_until_idle()
    assert texts(noeta, task) == [
        "g 1 owner [1]",
        "The tool failed with TimeoutError, and changed nothing.",
    ]


@pytest.mark.parametrize("sql", [True, False])
def test_a_tools_failed_query_does_not_break_the_tests_transaction(noeta, sql):
    @tool(effect="read")
    def act() -> None:
        connection.cursor().execute("SELECT nothing") if sql else Group.objects.create(name=None)

    task = run(noeta, [call("act"), [call("act")] * 2, "Done."], tools=[act])
    assert [m.failure for m in results(noeta, task)] == ["error"] * 3


def test_an_atomic_tool_can_read_the_tasks_files(noeta):
    @tool(effect="atomic")
    def act(ctx: ToolContext) -> str:
        return ctx.files.load(ctx.files.index["a.txt"].ref).decode()

    Agent("a", tools=[act], model=ScriptedModel(SCRIPT))
    task = noeta.start("a", "Go", files=[("a.txt", b"Hello")])
    run_until_idle()
    assert texts(noeta, task) == ["Hello"]


def test_a_task_with_no_owner_has_no_user(system):
    @tool(effect="read")
    def act(ctx: ToolContext) -> object:
        return ctx.user

    assert texts(system, run(system, SCRIPT, tools=[act])) == ["This task has no owner."]


def test_a_constraint_that_fails_at_commit_is_the_tools_error(transactional_db, noeta):
    @tool(effect="atomic")
    def act() -> None:
        Group.objects.create(name="g")
        Permission.objects.create(codename="x", content_type_id=10**6)

    task = run(noeta, SCRIPT, tools=[act])
    assert ("IntegrityError" in texts(noeta, task)[0], rows()) == (True, [])
    assert noeta.state(task).status == "completed"


def test_a_failing_commit_callback_does_not_repeat_or_hide_the_write(transactional_db, noeta):
    @tool(effect="atomic")
    def act() -> str:
        Group.objects.create(name="g")
        transaction.on_commit(lambda: 1 / 0)
        return "acted"

    task = run(noeta, SCRIPT, tools=[act])
    assert (texts(noeta, task), rows()) == (["acted"], ["g"])


@pytest.mark.parametrize(("effect", "left"), [("atomic", 1), ("read", 5)])
def test_a_tool_whose_connection_drops_runs_again(transactional_db, noeta, effect, left):
    if connection.vendor != "postgresql":
        pytest.skip("Only a server can drop a connection.")
    runs = []

    @tool(effect=effect, timeout=10)
    def act() -> str:
        runs.append(Group.objects.create(name=f"attempt {len(runs)}"))
        if len(runs) < 5:
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")
        return "acted"

    task = run(noeta, SCRIPT, tools=[act])
    assert (texts(noeta, task), len(rows())) == (["acted"], left)


def test_an_atomic_write_to_another_database_is_refused(noeta, tmp_path, monkeypatch):
    other = connections.configure_settings(
        {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "other"}}
    )
    monkeypatch.setitem(connections.settings, "other", other["default"])
    monkeypatch.setattr(
        type(connections["other"]), "ensure_connection", lambda c: c.connection or c.connect()
    )

    @tool(effect="atomic")
    def act() -> None:
        Group.objects.create(name="g")
        cursor = connections["other"].cursor()
        cursor.execute("SELECT 1")
        try:
            cursor.execute("CREATE TABLE t (n int)")
        except Exception:
            return

    task = run(noeta, SCRIPT, tools=[act])
    del connections["other"]
    assert ("not to other" in texts(noeta, task)[0], rows()) == (True, [])


def test_a_task_that_keeps_killing_its_worker_is_parked_at_the_third_time(noeta, system):
    act, _ = failing("atomic", [Crash()] * 4)
    task = start(noeta, act)
    assert run_through_crashes() == 3
    system.resolve(noeta.asks(task).get().id, "retry")
    assert run_through_crashes() == 1
    assert (rows(), noeta.task(task).crashes) == (["attempt 5"], 0)


def test_crashes_at_different_points_do_not_add_up(noeta):
    seen = []

    def script(request):
        seen.append(request.turn)
        if seen.count(request.turn) <= 2:
            raise Crash
        return call("nothing") if request.turn < 3 else "Done."

    Agent("a", model=ScriptedModel(script))
    task = noeta.start("a", "Go")
    assert (run_through_crashes(), noeta.state(task).answer) == (8, "Done.")


def test_a_model_call_that_keeps_killing_its_worker_is_parked(noeta, system):
    def script(request):
        raise Crash

    Agent("a", model=ScriptedModel(script))
    task = noeta.start("a", "Go")
    assert run_through_crashes() == 3
    system.resolve(noeta.asks(task).get().id, "failed")
    run_until_idle()
    assert noeta.state(task).failure.code == "abandoned"


def test_on_finish_commits_with_the_last_event_or_stops_the_task(noeta):
    errors = [OSError(), Crash()]

    def hook(ctx, state):
        Group.objects.create(name=f"{state.status} {state.answer} {len(errors)}")
        if errors:
            raise errors.pop()

    Agent("a", model=ScriptedModel(["Done."]), on_finish=hook)
    task = noeta.start("a", "Go")
    run_through_crashes()
    assert (rows(), noeta.state(task).runtime.stop.code) == ([], "on_finish_failed")
    noeta.resume(task)
    run_until_idle()
    assert (rows(), noeta.state(task).status) == (["completed Done. 0"], "completed")


def test_a_second_cancel_gets_past_a_broken_on_finish(noeta):
    task = run(noeta, ["Hi."], conversation=True, on_finish=lambda ctx, state: 1 / 0)
    for status in ("suspended", "cancelled"):
        noeta.cancel(task)
        run_until_idle()
        assert noeta.state(task).status == status
