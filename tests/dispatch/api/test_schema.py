"""The OpenAPI document against the running API."""

import os
import subprocess
import sys
from collections import defaultdict

import pytest
import schemathesis
from django.core import signals
from django.core.handlers.wsgi import WSGIHandler
from django.db import close_old_connections
from hypothesis import HealthCheck, Phase, given, seed
from hypothesis import settings as hypothesis_settings
from knox.models import AuthToken
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from dispatch import clock
from dispatch.api import schema as openapi
from dispatch.api.urls import urlpatterns
from dispatch.client import Client
from dispatch.models import Worker
from dispatch.testing import run_until_idle
from ledger.fields import new_id
from ledger.models import Link

EXAMPLES = int(os.environ.get("NOETA_FUZZ_EXAMPLES", 8))
# Values that no generator could guess.
USABLE = {
    "start_task": {"agent": "echo"},
    "fork_task": {"seq": 2},
    "rewind_task": {"seq": 2},
    "resolve_ask": {"outcome": "failed"},
}
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_the_document_is_valid_and_has_every_route(api):
    document = api.get("/api/schema/").json()
    schemathesis.openapi.from_dict(document).validate()
    routes = {str(p.pattern).replace("<str:", "{").replace(">", "}") for p in urlpatterns}
    missing = routes - {path.removeprefix("/api/") for path in document["paths"]}
    assert missing == {"schema/", "docs/", "docs/{name}"}


@pytest.fixture
def one_connection(db):
    """As Django's test client does, keep requests from closing the test's transaction."""
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)
    yield
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def real_things(client, operation):
    """Ids that exist, since random ones would only ever try the 404."""
    agent = {"answer_ask": "asker", "resolve_ask": "crasher"}.get(operation, "payer")
    task = client.start(agent, "Go " * 2000, conversation=True, files=[("a.txt", "text")])
    run_until_idle()
    client.send(task, "Queued")
    blob = Link.objects.filter(task=task).first().blob_id
    return {"task_id": task, "ask_id": client.asks(task).get().id, "hash": blob}


def test_schemathesis_finds_no_error_and_no_mismatch(one_connection, make_user, settings):
    settings.NOETA = {"API_WRITES_PER_MINUTE": 10**6, "API_READS_PER_MINUTE": 10**6}
    root = make_user("root", is_superuser=True)
    alive = clock.after(3600)
    Worker.objects.create(id=new_id(), host="h", pid=1, started_at=0, seen_at=alive, tasks=0)
    document = openapi.document(urlpatterns, "/api/")
    # Nothing can be waited for inside the test's transaction.
    state = document["paths"]["/api/tasks/{task_id}/state/"]["get"]
    state["parameters"] = [each for each in state["parameters"] if each["name"] != "wait"]
    # Every request carries the real token, so a fuzzed one would not be what was sent.
    del document["security"]
    schema = schemathesis.openapi.from_dict(document)
    schema.app = WSGIHandler()
    headers = {"Authorization": f"Bearer {AuthToken.objects.create(root)[1]}"}
    statuses = defaultdict(set)

    def fuzz(operation, mode, examples, **fixed):
        name = operation.definition.raw["operationId"]
        refusing = [] if mode.is_positive else [checks.negative_data_rejection]

        @seed(5)
        @hypothesis_settings(
            max_examples=examples,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(operation.as_strategy(generation_mode=mode, **fixed))
        def check(case):
            if mode.is_positive and fixed and name in USABLE:
                case.body = case.body | USABLE[name]
            response = case.call(headers=headers)
            case.validate_response(response, checks=CHECKS + refusing)
            statuses[name].add(response.status_code)

        check()

    for operation in (result.ok() for result in schema.get_all_operations()):
        real = real_things(Client(root), operation.definition.raw["operationId"])
        named = {parameter.name: real[parameter.name] for parameter in operation.path_parameters}
        fuzz(operation, GenerationMode.POSITIVE, EXAMPLES // 4)
        if operation.body or operation.query:
            fuzz(operation, GenerationMode.NEGATIVE, EXAMPLES, path_parameters=named)
        fuzz(operation, GenerationMode.POSITIVE, EXAMPLES, path_parameters=named)

    assert len(statuses) == sum(map(len, document["paths"].values()))
    assert {name for name, seen in statuses.items() if min(seen) >= 300} == set()


@pytest.mark.database_free
def test_a_hosts_defaults_change_nothing_and_its_schema_stays_its_own():
    script = [sys.executable, "-m", "tests.dispatch.api.host"]
    run = subprocess.run(script, capture_output=True, text=True, check=False)
    assert run.stdout == "All held.\n", run.stderr
