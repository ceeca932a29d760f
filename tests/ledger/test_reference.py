"""docs/events.md and docs/storage.md against the code."""

import re
from typing import get_args

import msgspec
import pytest
from django.apps import apps

from ledger import messages
from ledger.envelope import Envelope
from ledger.events import PAYLOAD_TYPES
from ledger.wakes import WakeEvent
from tests.ledger import golden
from tests.support.processes import ROOT

pytestmark = pytest.mark.database_free


def documented_fields():
    found = {}
    for line in (ROOT / "docs/events.md").read_text().splitlines():
        if row := re.match(r"\| (?:`(\w+)` )?\|([^|]*)\|", line):
            fields = found.setdefault(row[1], set()) if row[1] else next(reversed(found.values()))
            fields.update(re.findall(r"`(\w+)`(\??)", row[2]))
    return found


def test_the_reference_has_every_type_and_field_and_no_other():
    parts = ("Message", "ToolCall", "Attachment", "ContentRef", "Usage")
    kinds = [Envelope, *PAYLOAD_TYPES.values(), *get_args(WakeEvent)]
    kinds += [getattr(messages, name) for name in parts]
    assert documented_fields() == {
        kind.__name__: {(f.name, "" if f.required else "?") for f in msgspec.structs.fields(kind)}
        for kind in kinds
    }


def test_the_storage_page_names_every_table():
    page = (ROOT / "docs/storage.md").read_text()
    models = [model for model in apps.get_models() if model._meta.app_label.startswith("noeta_")]
    tables = {model._meta.db_table for model in models if model._meta.db_table.startswith("noeta_")}
    assert set(re.findall(r"`(noeta_\w+)`", page)) == tables


def test_the_storage_pages_own_checker_agrees():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/storage.md").read_text(), re.S)
    exec(code, namespace := {})
    data = (golden.FOLDER / "job.jsonl").read_bytes()
    assert namespace["chains_hold"](data.splitlines())
    assert not namespace["chains_hold"](data.replace(b"Too much", b"Too late").splitlines())
