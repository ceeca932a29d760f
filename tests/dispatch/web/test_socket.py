"""The socket and the tail behind it, in this process and on real connections."""

import asyncio
import json
import threading
import time
from contextlib import asynccontextmanager

import msgspec
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from asgiref.testing import ApplicationCommunicator
from channels.routing import ProtocolTypeRouter
from django.contrib.sessions.models import Session
from django.core.asgi import get_asgi_application
from django.db import connection
from knox.models import AuthToken

from dispatch.models import Task
from dispatch.testing import call, run_until_idle
from dispatch.web import consumer
from dispatch.web.routing import with_sockets
from ledger import bus, snapshot, tail
from ledger.bus import Delta
from tests.dispatch.engine.helpers import Crash
from tests.dispatch.web import scenes
from tests.ledger.support import tamper
from tests.support.browser import session_of

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(consumer, "RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(tail, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(tail, "LINGER_SECONDS", 0)
    yield
    # The tail would otherwise go on to poll the next test's database, or none.
    for thread in threading.enumerate():
        if thread.name == "noeta-tail":
            thread.join(20)


@pytest.fixture
def task(noeta):
    return scenes.run(noeta, lambda request: "Yes.", conversation=True)


@pytest.fixture
def headers(owner):
    return {"cookie": f"sessionid={session_of(owner)}", "origin": "http://localhost"}


@asynccontextmanager
async def opened(path, headers, query="", inner=None, **more):
    scope = {
        "type": "websocket",
        "path": path,
        "query_string": query.encode(),
        "headers": [(k.encode(), v.encode()) for k, v in ({"host": "localhost"} | headers).items()],
    }
    socket = ApplicationCommunicator(with_sockets(inner or get_asgi_application()), scope | more)
    await socket.send_input({"type": "websocket.connect"})
    socket.greeting = (await socket.receive_output(20))["type"]
    try:
        yield socket
    finally:
        if not socket.future.done():
            await socket.send_input({"type": "websocket.disconnect", "code": 1000})
            await socket.wait(20)


async def frames(socket, count):
    return [json.loads((await socket.receive_output(20))["text"]) for _ in range(count)]


@async_to_sync
async def is_accepted(path, headers, **options):
    async with opened(path, headers, **options) as socket:
        return socket.greeting == "websocket.accept"


@sync_to_async
def chat(noeta, task, times=1):
    for _ in range(times):
        noeta.send(task, "More")
        run_until_idle()
    return [event.as_json() for event in noeta.events(task)]


@pytest.mark.parametrize("hints", [True, False])
def test_envelopes_come_once_and_in_order(noeta, task, headers, monkeypatch, hints):
    monkeypatch.setattr(tail, "BATCH_EVENTS", 4)
    if not hints:
        monkeypatch.setattr(bus, "publish", lambda *hint: None)

    async def follow():
        await chat(noeta, task, 2)
        async with opened(f"/ws/tasks/{task}/", headers, "after=3") as socket:
            log = await chat(noeta, task, 3)
            assert await frames(socket, len(log) - 3) == log[3:]
            later = await chat(noeta, task)
            assert await frames(socket, len(later) - len(log)) == later[len(log) :]

    async_to_sync(follow)()


def test_a_slow_reader_holds_one_batch_and_delays_nobody(noeta, task, monkeypatch):
    monkeypatch.setattr(tail, "BATCH_EVENTS", 4)

    async def seqs(follower, last):
        found = []
        async for frame in follower:
            found.append(json.loads(frame)["seq"])
            if found[-1] == last:
                break
        return found

    async def follow():
        with tail.tail.follow(task, 0) as slow, tail.tail.follow(task, 0) as quick:
            whole = [event["seq"] for event in await chat(noeta, task, 8)]
            assert await asyncio.wait_for(seqs(quick, whole[-1]), 20) == whole
            assert (len(slow.batch.frames), slow.after) == (4, 4)
            assert await asyncio.wait_for(seqs(slow, whole[-1]), 20) == whole

    async_to_sync(follow)()


def test_drafts_are_ephemeral_and_a_late_reader_gets_the_text_so_far(noeta, task, headers):
    head, path = noeta.state(task).seq, f"/ws/tasks/{task}/"

    @sync_to_async
    def write(seq, offset, text):
        bus.publish(
            bus.DELTAS, msgspec.json.encode([Delta(task, seq, False, offset, text)]).decode()
        )

    def delta(offset, text):
        fields = {"task_id": task, "seq": head, "thinking": False, "offset": offset, "text": text}
        return {"type": "delta", "ephemeral": True, **fields}

    async def follow():
        async with opened(path, headers, f"after={head - 1}") as early:
            await frames(early, 1)
            await write(head - 1, 0, "To a request that has been answered")
            await write(head, 0, "Hel")
            assert await frames(early, 1) == [delta(0, "Hel")]
            await write(head, 3, "lo")
            assert await frames(early, 1) == [delta(3, "lo")]
            async with opened(path, headers, f"after={head}") as late:
                assert await frames(late, 1) == [delta(0, "Hello")]

    async_to_sync(follow)()


def test_a_reader_who_starts_at_a_snapshot_gets_the_draft(noeta, headers, monkeypatch):
    def never_finish(request):
        raise Crash

    monkeypatch.setattr(snapshot, "is_due", lambda state: True)
    with pytest.raises(Crash):
        scenes.run(noeta, never_finish)
    task = noeta.tasks().get().id
    *_, request, last = noeta.events(task)
    assert (request.type, last.type) == ("ContextPlanComposed", "TaskSnapshot")
    hint = msgspec.json.encode([Delta(task, request.seq, False, 0, "Hel")]).decode()

    async def follow():
        async with opened(f"/ws/tasks/{task}/", headers, f"after={last.seq}") as socket:
            # Nothing says when the tail has begun to listen.
            while await socket.receive_nothing(0.02) and time.monotonic() < give_up:
                await sync_to_async(bus.publish)(bus.DELTAS, hint)
            return await frames(socket, 1)

    give_up = time.monotonic() + 10
    assert async_to_sync(follow)()[0]["text"] == "Hel"


def test_who_may_connect(task, headers, owner, make_user, settings):
    path = f"/ws/tasks/{task}/"
    token = AuthToken.objects.create(owner)[1]
    stranger = f"sessionid={session_of(make_user('stranger'))}"
    settings.CSRF_TRUSTED_ORIGINS = ["https://app.example.com"]

    assert is_accepted(path, headers)
    assert is_accepted(path, headers | {"origin": "https://app.example.com"})
    assert is_accepted(path, {"authorization": f"Bearer {token}"})
    for refused in (
        {"origin": "http://localhost"},
        {"cookie": headers["cookie"]},
        headers | {"cookie": stranger},
        headers | {"origin": "http://localhost:8001"},
        headers | {"origin": "null"},
        headers | {"origin": "http://["},
        headers | {"origin": "https://example.org", "authorization": "Basic eDp5"},
        headers | {"origin": "http://example.org", "host": "example.org"},
        headers | {"authorization": "Bearer wrong"},
    ):
        assert not is_accepted(path, refused), refused
    for query in ("after=x", "after=-1", f"after={2**40}"):
        assert not is_accepted(path, headers, query=query)
    assert not is_accepted("/ws/tasks/nonsense/", headers)


@pytest.mark.parametrize("ending", ["logout", "password", "inactive", "owner", "token"])
def test_it_closes_when_access_ends(noeta, task, headers, owner, ending):
    if ending == "token":
        headers = {"authorization": f"Bearer {AuthToken.objects.create(owner)[1]}"}
    users = type(owner).objects
    end = {
        "logout": lambda: Session.objects.all().delete(),
        "password": lambda: users.update(password="!"),
        "inactive": lambda: users.update(is_active=False),
        "owner": lambda: Task.objects.update(owner=None),
        "token": lambda: AuthToken.objects.all().delete(),
    }[ending]
    head = noeta.state(task).seq

    async def follow():
        async with opened(f"/ws/tasks/{task}/", headers, f"after={head}") as socket:
            await sync_to_async(end)()
            return await socket.receive_output(20)

    assert async_to_sync(follow)()["code"] == consumer.ACCESS_ENDED


def test_it_stops_at_a_gap_in_the_log(noeta, task, headers):
    tamper("DELETE FROM noeta_event WHERE seq = 3")

    async def follow():
        async with opened(f"/ws/tasks/{task}/", headers) as socket:
            assert [frame["seq"] for frame in await frames(socket, 2)] == [1, 2]
            return await socket.receive_output(20)

    assert async_to_sync(follow)()["code"] == consumer.LOG_DAMAGED


def test_it_is_under_the_pages_prefix(task, headers, settings):
    settings.ROOT_URLCONF = "tests.dispatch.web.host_urls"
    path = f"/staff/ai/ws/tasks/{task}/"
    assert is_accepted(path, headers)
    assert is_accepted(f"/fr{path}", headers)
    assert is_accepted(f"/mount{path}", headers, root_path="/mount")
    assert not is_accepted(f"/ws/tasks/{task}/", headers)


def test_a_project_keeps_its_own_sockets_and_layer(task, headers, settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "would.fail.If.Used"}}

    async def own(scope, receive, send):
        await send({"type": "websocket.accept"})

    router = ProtocolTypeRouter({"websocket": own})
    assert is_accepted("/chat/ws/tasks/7/", {}, inner=router)
    assert is_accepted(f"/ws/tasks/{task}/", headers, inner=router)
    assert not is_accepted(f"/ws/tasks/{task}/", {}, inner=router)


def test_it_outlives_its_database_connections(noeta, headers):
    if connection.vendor != "postgresql":
        pytest.skip("SQLite has no connections to drop.")
    task = scenes.run(noeta, [call("find_order", number=1), "One.", "Two."], conversation=True)

    @sync_to_async
    def drop_connections():
        with connection.cursor() as cursor:
            cursor.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND pid <> pg_backend_pid()"
            )

    async def follow(head):
        async with opened(f"/ws/tasks/{task}/", headers) as socket:
            await frames(socket, head)
            await drop_connections()
            log = await chat(noeta, task)
            assert await frames(socket, len(log) - head) == log[head:]

    async_to_sync(follow)(noeta.state(task).seq)
