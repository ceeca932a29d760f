"""CSV that a spreadsheet opens as UTF-8, and in which text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from django.db.models import QuerySet

from ledger.models import Event

_CHUNK_CHARS = 2**16
_EVENT_HEADER = (
    *("task_id", "seq", "time", "type", "actor", "origin"),
    *("trace_id", "causation_id", "tool", "payload", "hash"),
)


def as_text(value: str | None) -> str:
    """An apostrophe goes before whatever a spreadsheet might take for a formula or a number."""
    if not value or value[0].isalpha() or value[0] == "{":
        return value or ""
    return f"'{value}"


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
    """Chunks for a file or a StreamingHttpResponse. Pass users' text through `as_text` first."""
    buffer = io.StringIO()
    # Without the mark, Excel reads the file in the local code page.
    buffer.write("\ufeff")
    writer = csv.writer(buffer)
    writer.writerow(header)
    for row in rows:
        writer.writerow(row)
        if buffer.tell() >= _CHUNK_CHARS:
            yield buffer.getvalue().encode()
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue().encode()


def events_csv(events: QuerySet[Event]) -> Iterator[bytes]:
    """In the queryset's order. A spilled payload shows as its ref, which fits in a cell."""
    columns = ["at" if name == "time" else name for name in _EVENT_HEADER]
    rows = (
        (
            *(task_id, seq, at.isoformat(), as_text(kind), as_text(actor), as_text(origin)),
            *(trace_id, cause, as_text(tool), as_text(payload), digest.hex()),
        )
        for task_id, seq, at, kind, actor, origin, trace_id, cause, tool, payload, digest in (
            events.values_list(*columns).iterator()
        )
    )
    return to_csv(_EVENT_HEADER, rows)
