"""The usage index as CSV."""

from collections.abc import Iterator
from decimal import Decimal

from django.contrib.auth import get_user_model
from django.db.models import QuerySet

from dispatch.models import Usage
from ledger.audit.spreadsheet import as_text, to_csv
from ledger.canonical import from_micros
from ledger.fold.accounts import MICROS_PER_DAY

_COUNTS = ("unpriced", "input_tokens", "output_tokens", "cached_tokens", "calls", "failures")
_HEADER = ("day", "task_id", "agent", "owner", "model", "cost", *_COUNTS, "waited_seconds")


def usage_csv(usage: QuerySet[Usage]) -> Iterator[bytes]:
    """One row for each task, day and model, in the queryset's order."""
    username = f"task__owner__{get_user_model().USERNAME_FIELD}"
    columns = ("day", "task_id", "task__agent", username, "model", "cost", *_COUNTS)
    rows = (
        (
            from_micros(day * MICROS_PER_DAY).date().isoformat(),
            task_id,
            as_text(agent),
            as_text(None if owner is None else str(owner)),
            as_text(model),
            f"{cost:f}",
            *counts,
            Decimal(waited).scaleb(-6),
        )
        for day, task_id, agent, owner, model, cost, *counts, waited in (
            usage.values_list(*columns, "waited_micros").iterator()
        )
    )
    return to_csv(_HEADER, rows)
