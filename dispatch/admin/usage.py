"""The usage page: cost, tokens, failures and waiting time, grouped one way at a time."""

from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import QuerySet, Sum, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern

from dispatch import clock
from dispatch.admin import charts, filters
from dispatch.admin.base import AuditAdmin
from dispatch.admin.downloads import CSV, download
from dispatch.models import Usage
from dispatch.records.usage import usage_csv
from dispatch.web import units

_EPOCH = date(1970, 1, 1)
_DEFAULT_DAYS = 30
_MAX_DAYS = 731
_MAX_GROUPS = 50
_GROUPINGS: dict[str, Any] = {
    "day": "day",
    "agent": "task__agent",
    "model": "model",
    # Without the cast, SQLite walks the index of owners and takes three times as long.
    "user": Cast("task__owner", TextField()),
}


@dataclass
class Line:
    label: str
    cost: Decimal = Decimal(0)
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    calls: int = 0
    failures: int = 0
    waited_micros: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


_SUMMED = [name for name in Line.__dataclass_fields__ if name != "label"]


class UsageFilters(filters.Filters):
    by = forms.ChoiceField(
        required=False, choices=[(name, name) for name in _GROUPINGS], widget=forms.HiddenInput
    )
    since = filters.day("From (UTC)")
    until = filters.day("Until")
    agent = filters.text()
    model = filters.text()
    owner = filters.UserField(label="User")
    source = forms.ChoiceField(
        required=False, label="Tasks", choices=[("", "run here"), ("imported", "imported")]
    )

    def clean(self) -> None:
        given = self.cleaned_data
        until = given["until"] = given.get("until") or clock.now().date()
        since = given["since"] = given.get("since") or date.fromordinal(
            max(until.toordinal() - _DEFAULT_DAYS + 1, 1)
        )
        if not 0 <= (until - since).days < _MAX_DAYS:
            raise ValidationError(f"Choose a span of 1 to {_MAX_DAYS} days.")

    def days(self) -> range:
        since, until = self.cleaned_data["since"], self.cleaned_data["until"]
        return range((since - _EPOCH).days, (until - _EPOCH).days + 1)

    def rows(self) -> QuerySet[Usage]:
        """Imported tasks spent their money elsewhere, so they are never added to this site's."""
        days, given = self.days(), self.cleaned_data
        of_task = {f"task__{name}": given[name] for name in ("agent", "owner") if given[name]}
        return Usage.objects.filter(
            self.equal("model"),
            day__range=(days[0], days[-1]),
            task__imported=bool(given["source"]),
            **of_task,
        )


class UsageAdmin(AuditAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [*super().get_urls(), self.route("usage.csv", self.csv, "csv")]

    def csv(self, request: HttpRequest) -> HttpResponseBase:
        form = UsageFilters(request.GET)
        if not form.is_valid():
            return self.overview(request)
        return download(request, usage_csv(form.rows().order_by("day", "task")), "usage.csv", CSV)

    def overview(self, request: HttpRequest) -> HttpResponse:
        form = UsageFilters(request.GET)
        if not form.is_valid():
            return self.render(request, "usage", 400, form=form)
        by = form.cleaned_data["by"] or "day"
        sums = _sums(form.rows(), _GROUPINGS[by])
        if by == "day":
            labels = {day: str(_EPOCH + timedelta(days=day)) for day in form.days()}
            lines = [Line(label, *sums.get(day, ())) for day, label in labels.items()]
            listed = [line for line in reversed(lines) if line != Line(line.label)]
        else:
            lines = listed = _largest(sums, by)
        total = _total("Total", lines)
        return self.render(
            request,
            "usage",
            form=form,
            by=by,
            groupings=list(_GROUPINGS),
            total=total,
            lines=listed,
            charts=_charts(lines, total, by) if sums else (),
        )


def _sums(rows: QuerySet[Usage], column: Any) -> dict[Any, list[Any]]:
    grouped = rows.values_list(column).annotate(*[Sum(name) for name in _SUMMED]).order_by()
    return {key: sums for key, *sums in grouped}


def _largest(sums: dict[Any, list[Any]], by: str) -> list[Line]:
    """The groups that cost most, then one line for all the others."""
    lines = {key: Line(key or f"(no {by})", *values) for key, values in sums.items()}
    ranked = sorted(lines, key=lambda key: (lines[key].cost, lines[key].tokens), reverse=True)
    top, rest = ranked[:_MAX_GROUPS], ranked[_MAX_GROUPS:]
    if by == "user":
        model = get_user_model()
        users = model._default_manager.in_bulk([key for key in top if key])
        for key in top:
            user = users.get(model._meta.pk.to_python(key))
            lines[key].label = user.get_username() if user else "(none or deleted)"
    others = [_total(f"({len(rest)} others)", [lines[key] for key in rest])] if rest else []
    return [lines[key] for key in top] + others


def _total(label: str, lines: list[Line]) -> Line:
    sums: list[Any] = [sum(getattr(line, name) for line in lines) for name in _SUMMED]
    return Line(label, *sums)


def _charts(lines: list[Line], total: Line, by: str) -> list[charts.Chart]:
    draw = charts.columns if by == "day" else charts.bars
    measured = [_measures(line) for line in lines]
    return [
        draw(title, whole.text, [each[title] for each in measured])
        for title, whole in _measures(total).items()
    ]


def _measures(line: Line) -> dict[str, charts.Value]:
    label, waited = line.label, line.waited_micros
    cost = units.money(line.cost, line.unpriced)
    return {
        "Cost": charts.Value(label, line.cost, cost, partial=bool(line.unpriced)),
        "Tokens": charts.Value(label, line.tokens, units.count(line.tokens)),
        "Failures": charts.Value(label, line.failures, units.count(line.failures)),
        "Waiting time": charts.Value(label, waited, units.duration(waited)),
    }
