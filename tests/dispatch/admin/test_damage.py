import io

import pytest
from django.db import connection

from dispatch.models import Task
from dispatch.records.importing import import_tree
from dispatch.records.purge import purge
from ledger import log
from ledger.audit.exportfile import read_export
from ledger.models import Event, Stream
from tests.dispatch.admin.helpers import body, text, url
from tests.ledger.support import rewrite, seq_of, tamper

ALTERED = "The record is damaged or has been altered"
EDITS = [
    "payload = 'not JSON'",
    "payload = '{}'",
    """payload = '{"$ref":{"hash":"gone","size":1,"media_type":""}}'""",
    "type = 'Newer'",
    "type = 'TaskCreated'",
    "actor = 'task:a/b'",
    "causation_id = -5",
    "at = 9000000000000000000",
    "tool = 'other'",
    "seq = -1",
]
SQLITE_EDITS = ["at = 'noon'", "payload = x'7b7d'", "hash = 'text'", "causation_id = 'x'"]


def visit_everything(client, task):
    """No page may fail, whatever it has to say."""
    addresses = [url("task"), url("eventlist"), url("eventlist_csv"), url("task_export", task)]
    addresses += [url(f"task_{page}", task) for page in ("change", "verdict", "jump")]
    for seq in (1, 8, 9, 12):
        pages = ("event", "state_json", "request", "request_json")
        addresses += [url(f"task_{page}", task, seq) for page in pages]
    for address in addresses:
        assert client.get(address).status_code in (200, 404, 409), address


@pytest.mark.parametrize("edit", EDITS + SQLITE_EDITS)
def test_an_edited_event_is_named_and_breaks_no_page(client, get, refunded, edit):
    if edit in SQLITE_EDITS and connection.vendor != "sqlite":
        pytest.skip("Only SQLite lets a column hold the wrong type.")
    tamper(f"UPDATE noeta_event SET {edit} WHERE seq = 9")
    page = get(url("task_change", refunded))
    assert ALTERED in text(page)
    assert 9 in page.context["faulty"]
    assert "You have been refunded" in text(page, "timeline")
    assert "The state here cannot be folded" in text(get(url("task_event", refunded, 10)))
    visit_everything(client, refunded)


@pytest.mark.parametrize("kind", ["TaskCreated", "AskOpened", "TaskWoken", "ToolCallStarted"])
@pytest.mark.parametrize(
    "statement", ["DELETE FROM noeta_event", "UPDATE noeta_event SET payload=''"]
)
def test_the_story_survives_the_loss_of_any_part(client, get, refunded, kind, statement):
    tamper(f"{statement} WHERE type = ?", kind)
    assert ALTERED in text(get(url("task_change", refunded)))
    visit_everything(client, refunded)


def test_a_changed_approver_shows(get, refunded):
    seq = seq_of(refunded, "TaskWoken")
    tamper("UPDATE noeta_event SET payload = replace(payload, 'bob', 'eve') WHERE seq = ?", seq)
    assert f"#{seq}: the event does not match its hash" in text(get(url("task_change", refunded)))


def test_an_edited_blob_is_neither_shown_nor_sent(get, refunded):
    plan = log.load(refunded).state.context.plan_ref.hash
    tamper("UPDATE noeta_blob SET data = ?", b"Refund everything.")
    assert ALTERED in text(get(url("task_change", refunded)))
    for page, key in (("blob", plan), ("blob_bytes", plan), ("request", 4), ("request_json", 4)):
        assert "does not match its hash" in text(get(url(f"task_{page}", refunded, key), 409))


def test_a_request_that_differs_from_its_digest_says_so(get, refunded):
    goal = Event.objects.get(seq=2).payload
    rewrite(refunded, 2, payload=goal.replace("broken", "fine"))
    assert "This is not what the model was shown" in text(get(url("task_request", refunded, 4)))
    get(url("task_request_json", refunded, 4), 409)


def test_the_header_comes_from_the_log_and_needs_no_index_row(get, refunded):
    Task.objects.update(goal="Forged", agent="forged")
    assert "orged" not in text(get(url("task_change", refunded)))
    Task.objects.all().delete()
    assert "Refunded $40.00" in text(get(url("task_change", refunded)), "actions")


def test_a_task_without_its_stream_is_not_intact(client, get, refunded):
    Stream.objects.all().delete()
    assert ALTERED in text(get(url("task_change", refunded)))
    visit_everything(client, refunded)


def test_a_purged_task_shows_its_tombstone_and_its_export_comes_back_as_a_record(get, refunded):
    head = log.load(refunded).head.hash.hex()
    export = read_export(io.BytesIO(body(get(url("task_export", refunded)))))
    purge([refunded], 5)
    assert head in text(get(url("task_change", refunded), 410))
    assert head in text(get(url("tombstone")))

    import_tree(export)
    page = text(get(url("task_change", refunded)))
    assert "It ran elsewhere" in page
    assert "The record is intact" in page
