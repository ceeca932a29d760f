"""Every route and the socket, tried by every kind of user."""

import re
import uuid
from typing import NamedTuple

import pytest
from asgiref.sync import async_to_sync
from asgiref.testing import ApplicationCommunicator
from django import test
from django.core.asgi import get_asgi_application
from django.db import transaction
from django.urls import URLResolver, get_resolver, reverse
from knox.models import AuthToken

from dispatch.agents import Agent, tool
from dispatch.client import Client
from dispatch.models import Ask, Task, Wake
from dispatch.testing import ScriptedModel, call, run_until_idle
from dispatch.toolkit import ask_user
from dispatch.web.routing import with_sockets

PERMISSIONS = {
    "stranger": ["start_task"],
    # Holding the approver's permission does not let one approve one's own task's calls.
    "owner": ["start_task", "approve_refund"],
    "approver": ["approve_refund"],
    "operator": ["operate_task"],
    "auditor": ["audit_task"],
    "signaller": ["signal_task"],
}
ROLES = ["anonymous", *PERMISSIONS]
SECRET = "the-owners-secret"

# A route's name, its method, the task it is tried on, and its fields. Then a status for each role.
# On a page, 302 is the way to the login for anonymous, and an accepted form for anyone else.
TABLE = """
                                                       anon stran owner appro opera audit signa
api-agents      GET  -                                  401  200   200   200   200   200   200
api-tasks       GET  -                                  401  200   200   200   200   200   200
api-tasks       POST -        agent=approval goal=Go    401  201   201   403   403   403   403
api-task        GET  approval                           401  404   200   404   404   200   404
api-state       GET  approval                           401  404   200   404   404   200   404
api-events      GET  approval                           401  404   200   404   404   200   404
api-messages    GET  approval                           401  404   200   404   404   200   404
api-messages    POST approval text=Hi                   401  404   202   404   404   403   404
api-queued      GET  approval                           401  404   200   404   404   200   404
api-content     GET  approval                           401  404   200   404   404   200   404
api-content     GET  foreign                            401  404   404   404   404   404   404
api-signals     POST approval kind=go                   401  404   403   404   404   403   202
api-interrupt   POST approval                           401  404   202   404   404   403   404
api-cancel      POST parked                             401  404   202   404   404   403   404
api-resume      POST parked                             401  404   202   404   404   403   404
api-rewind      POST approval seq=2                     401  404   202   404   404   403   404
api-fork        POST approval seq=2                     401  404   201   404   404   403   404
api-asks        GET  -                                  401  200   200   200   200   200   200
api-asks        GET  approval task={task_id}            401  404   200   404   404   200   404
api-ask         GET  approval                           401  404   200   200   404   200   404
api-ask         GET  question                           401  404   200   404   404   200   404
api-ask         GET  parked                             401  404   200   404   200   200   404
api-approve     POST approval                           401  404   403   200   404   403   404
api-deny        POST approval                           401  404   403   200   404   403   404
api-answer      POST question text=Yes                  401  404   200   404   404   403   404
api-resolve     POST parked   outcome=done              401  404   403   404   200   403   404
api-resolve     POST budget   outcome=extend            401  404   403   404   200   403   404
api-health      GET  -                                  401  503   503   503   503   503   503
api-schema      GET  -                                  401  200   200   200   200   200   200
api-docs        GET  -                                  302  200   200   200   200   200   200
api-docs-asset  GET  -                                  302  200   200   200   200   200   200
tasks           GET  -                                  302  200   200   200   200   200   200
tasks           GET  -        q=secret                  302  200   200   200   200   200   200
tasks           POST -        agent=approval goal=Go    302  302   302   403   403   403   403
inbox           GET  -                                  302  200   200   200   200   200   200
inbox           GET  approval decided={ask_id}          302  404   200   200   404   200   404
decide          POST approval verb=approve              302  404   403   302   404   403   404
decide          POST approval verb=deny                 302  404   403   302   404   403   404
decide          POST question verb=answer text=Yes      302  404   302   404   404   403   404
decide          POST parked   verb=done                 302  404   403   404   302   403   404
decide          POST budget   verb=extend               302  404   403   404   302   403   404
task            GET  approval                           302  404   200   404   404   200   404
timeline        GET  approval                           302  404   200   404   404   200   404
event           GET  approval                           302  404   200   404   404   200   404
file            GET  approval                           302  404   200   404   404   200   404
file            GET  foreign                            302  404   404   404   404   404   404
preview         POST approval text=Hi                   302  404   200   404   404   200   404
steer           POST approval verb=send text=Hi         302  404   302   404   404   403   404
steer           POST approval verb=interrupt            302  404   302   404   404   403   404
steer           POST parked   verb=cancel               302  404   302   404   404   403   404
steer           POST parked   verb=resume               302  404   409   404   404   403   404
steer           POST approval verb=rewind seq=2         302  404   302   404   404   403   404
steer           POST approval verb=fork seq=2           302  404   302   404   404   403   404
socket          GET  approval                           302  404   426   404   404   426   404
socket          OPEN approval                           403  403   101   403   403   101   403
admin           GET  approval                           302  403   403   403   403   200   403
"""


class Row(NamedTuple):
    name: str
    method: str
    scene: str
    fields: dict
    statuses: dict

    @classmethod
    def of(cls, line):
        name, method, scene, *rest = line.split()
        fields = dict(field.split("=") for field in rest[: -len(ROLES)])
        statuses = dict(zip(ROLES, map(int, rest[-len(ROLES) :]), strict=True))
        return cls(name, method, scene, fields, statuses)


ROWS = [Row.of(line) for line in TABLE.strip().splitlines()[1:]]


def routes(patterns=None, namespace=None):
    for pattern in get_resolver().url_patterns if patterns is None else patterns:
        if isinstance(pattern, URLResolver):
            yield from routes(pattern.url_patterns, pattern.namespace or namespace)
        else:
            yield namespace, pattern


OURS = {pattern.name: pattern for namespace, pattern in routes() if namespace == "noeta"}
# The table's one "admin" row stands for each of these.
AUDIT_PAGES = {
    f"admin:{pattern.name}": pattern
    for namespace, pattern in routes()
    if namespace == "admin" and (pattern.name or "").startswith("noeta_")
}


@tool(effect="read", approval="shop.approve_refund")
def refund() -> str:
    return "refunded"


@tool
def post() -> str:
    raise OSError


@pytest.fixture
def users(make_user):
    return {role: make_user(role, *held, is_staff=True) for role, held in PERMISSIONS.items()}


@pytest.fixture
def scenes(users):
    """By the kind of ask that it waits on, a task of the owner's, as the values in its URLs."""
    owner, found = Client(users["owner"]), {"-": {"name": "docs.js"}}
    for kind, first, budget in [
        ("approval", call("refund"), None),
        ("question", call("ask_user", question="Which?"), None),
        ("parked", call("post"), None),
        ("budget", call("nothing"), {"iterations": 1}),
    ]:
        Agent(kind, tools=[refund, post, ask_user], model=ScriptedModel([first]), budget=budget)
        task = owner.start(kind, SECRET, files=[("a.txt", SECRET)])
        run_until_idle()
        ask, blob = owner.asks(task).get(kind=kind), owner.messages(task)[0].files[0].ref.hash
        found[kind] = {"task_id": task, "ask_id": ask.id, "hash": blob, "digest": blob, "seq": 4}
    # The owner's blob, by way of a task of the stranger's own.
    own = Client(users["stranger"]).start("approval", "Mine")
    return found | {"foreign": found["approval"] | {"task_id": own}}


def token_header(role, users):
    if role == "anonymous":
        return {}
    return {"Authorization": f"Bearer {AuthToken.objects.create(users[role])[1]}"}


def callers(role, users):
    """A browser with a session, and a program with a token."""
    browser = test.Client()
    if role != "anonymous":
        browser.force_login(users[role])
    return browser, test.Client(headers=token_header(role, users))


def address(name, pattern, values):
    return reverse(name, kwargs={key: values[key] for key in pattern.pattern.converters})


def everything():
    return Task.objects.count(), Wake.objects.count(), Ask.objects.filter(outcome="").count()


def attempt(caller, row, url, values):
    """The status, the body, and whether anything changed. Any change is then undone."""
    fields = {name: value.format(**values) for name, value in row.fields.items()}
    with transaction.atomic():
        before = everything()
        response = getattr(caller, row.method.lower())(url, fields)
        body = response.getvalue().decode()
        changed = everything() != before
        transaction.set_rollback(True)
    return response.status_code, body, changed


def without_noise(body):
    return re.sub(r"[0-9a-f-]{32,}|\w{64}", "", body)


def test_no_route_is_missing_from_the_table(admin_client, scenes):
    assert {row.name for row in ROWS} == {*OURS, "admin"}
    for name, pattern in OURS.items():
        url = address(f"noeta:{name}", pattern, scenes["-"] | scenes["approval"])
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            listed = any((row.name, row.method) == (name, method) for row in ROWS)
            assert listed or admin_client.generic(method, url).status_code == 405, (name, method)


@pytest.mark.parametrize("role", ROLES)
def test_each_route_gives_each_role_its_due(role, users, scenes):
    browser, program = callers(role, users)
    for row in (row for row in ROWS if row.method != "OPEN"):
        values, expected = scenes[row.scene], row.statuses[role]
        targets = AUDIT_PAGES if row.name == "admin" else {f"noeta:{row.name}": OURS[row.name]}
        takes_tokens = row.statuses["anonymous"] == 401
        for name, pattern in targets.items():
            for caller in (browser, program) if takes_tokens else (browser,):
                status, body, changed = attempt(caller, row, address(name, pattern, values), values)
                where = f"{name} {row.method} {row.scene} {row.fields}"
                assert status == expected, where

                accepted = row.method == "POST" and status < 400 and role != "anonymous"
                assert accepted or not changed, where
                assert role in ("owner", "auditor") or SECRET not in body, where
                if role == "stranger" and row.scene == "-":
                    assert scenes["approval"]["task_id"] not in body, where
                if status == 404:
                    unreal = values | {"ask_id": uuid.uuid4(), "hash": "0" * 64}
                    unreal |= {} if row.scene == "foreign" else {"task_id": uuid.uuid4()}
                    other = attempt(caller, row, address(name, pattern, unreal), unreal)
                    assert (other[0], without_noise(other[1])) == (404, without_noise(body)), where


@async_to_sync
async def open_socket(path, headers):
    """101 once the first event has come, or 403, which is what a close before accept becomes."""
    headers = {"host": "localhost", "origin": "http://localhost"} | headers
    scope = {
        "type": "websocket",
        "path": path,
        "query_string": b"after=0",
        "headers": [(name.lower().encode(), value.encode()) for name, value in headers.items()],
    }
    socket = ApplicationCommunicator(with_sockets(get_asgi_application()), scope)
    await socket.send_input({"type": "websocket.connect"})
    accepted = (await socket.receive_output(20))["type"] == "websocket.accept"
    if accepted:
        assert SECRET in (await socket.receive_output(20))["text"]
    await socket.send_input({"type": "websocket.disconnect", "code": 1000})
    await socket.wait(20)
    return 101 if accepted else 403


@pytest.mark.django_db(transaction=True)
def test_the_socket_gives_each_role_its_due(users, scenes):
    (row,) = (row for row in ROWS if row.method == "OPEN")
    path = address("noeta:socket", OURS["socket"], scenes[row.scene])
    for role, expected in row.statuses.items():
        browser, _ = callers(role, users)
        cookie = "; ".join(f"{name}={morsel.value}" for name, morsel in browser.cookies.items())
        assert open_socket(path, {"cookie": cookie}) == expected, role
        assert open_socket(path, token_header(role, users)) == expected, role
