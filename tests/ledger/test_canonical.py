import json
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from ledger import events
from ledger.audit.compare import differences
from ledger.canonical import Record, clean_text, parse_json, restore, to_canonical_bytes
from ledger.envelope import decode_payload
from ledger.request import Plan
from ledger.snapshot import Snapshot
from ledger.wakes import Cancel, Interrupt

pytestmark = pytest.mark.database_free
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e308, 1e308) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


class Before(Record, frozen=True):
    zebra: int
    apple: dict[str, int]


class Reordered(Record, frozen=True):
    apple: dict[str, int]
    zebra: int


class Extended(Before, frozen=True):
    note: str | None = None


def test_keys_are_sorted_and_separators_compact_whatever_the_declaration_order():
    expected = b'{"apple":{"a":2,"z":1},"zebra":0}'
    assert to_canonical_bytes(Before(0, {"z": 1, "a": 2})) == expected
    assert to_canonical_bytes(Reordered({"a": 2, "z": 1}, 0)) == expected


def test_an_unset_new_field_changes_no_bytes():
    old = to_canonical_bytes(Before(0, {}))
    assert to_canonical_bytes(restore(old, Extended)) == old
    assert b'"note":""' in to_canonical_bytes(Extended(0, {}, ""))


def test_restoring_ignores_keys_that_no_longer_exist():
    assert restore(to_canonical_bytes(Extended(0, {}, "gone")), Before) == Before(0, {})
    stored = '{"ask_id":"a","gone":{"deep":[1]}}'
    assert decode_payload("AskWithdrawn", stored, {}) == events.AskWithdrawn("a")


def test_money_times_sets_and_text_have_one_form():
    value = [Decimal("0.10"), datetime(2030, 1, 2, tzinfo=UTC), {"b", "a"}, "é\0🙂"]
    expected = '["0.10","2030-01-02T00:00:00Z",["a","b"],"é\\u0000🙂"]'
    assert to_canonical_bytes(value) == expected.encode()


@settings(derandomize=True, deadline=None, database=None)
@given(json_values)
def test_a_users_json_keeps_its_bytes_through_the_log(value):
    stored = to_canonical_bytes(events.TaskCompleted(parse_json(json.dumps(value))))
    assert to_canonical_bytes(decode_payload("TaskCompleted", stored.decode(), {})) == stored


def test_lone_surrogates_are_replaced_and_pairs_survive():
    assert clean_text("x\ud83d \ud83d\ude42 🙂") == "x\ufffd 🙂 🙂"
    assert parse_json('{"\\ud83d":"\\ud83d\\ude42"}') == {"\ufffd": "🙂"}


@pytest.mark.parametrize("text", ["NaN", "1e999", "{", "[" * 100_000])
def test_json_that_cannot_be_stored_is_refused(text):
    with pytest.raises(ValueError, match=r"."):
        parse_json(text)


def stored_types():
    """Every type that can be reached from an event, a snapshot or a plan."""
    found = list(inspect.multi_type_info([*events.PAYLOAD_TYPES.values(), Snapshot, Plan]))
    for kind in found:
        found += [field.type for field in getattr(kind, "fields", ())]
        found += getattr(kind, "types", ())
        found += [
            getattr(kind, name) for name in ("item_type", "value_type") if hasattr(kind, name)
        ]
    return found


def test_none_is_the_only_default_of_a_stored_field():
    for kind in stored_types():
        for field in getattr(kind, "fields", ()):
            assert field.required or field.default is None, (kind.cls, field.name)
            assert kind.cls.__struct_config__.omit_defaults


def test_every_stored_dict_has_keys_that_can_be_sorted():
    keys = {type(kind.key_type) for kind in stored_types() if isinstance(kind, inspect.DictType)}
    assert keys == {inspect.StrType}


@pytest.mark.parametrize(
    ("recorded", "value", "paths"),
    [
        (Extended(0, {}, "dropped"), Before(0, {}), []),
        (Before(0, {}), Extended(0, {}, "added"), []),
        (Extended(0, {}, "set"), Extended(0, {}), ["$.note"]),
        (Before(0, {"a": 1}), Before(1, {"b": 1}), ["$.zebra", "$.apple['a']", "$.apple['b']"]),
        ([1, 2], [True], ["$", "$[0]"]),
        (Cancel(), Interrupt(), ["$"]),
    ],
)
def test_recordings_are_compared_on_shared_fields_only(recorded, value, paths):
    assert list(differences(msgspec.json.decode(to_canonical_bytes(recorded)), value)) == paths
