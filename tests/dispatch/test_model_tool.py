import json
from datetime import UTC, datetime

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.exceptions import ImproperlyConfigured

from dispatch.agents import Agent, model_tool
from dispatch.testing import ScriptedModel, call, run_until_idle
from noeta_site.shop.models import Order

ORDERS = model_tool(
    Order,
    fields=["number", "item", "total", "customer", "customer__date_joined", "customer__is_staff"],
    queryset=lambda ctx: Order.objects.filter(customer=ctx.user),
    page_size=3,
)


@pytest.fixture
def search(noeta, owner, make_user):
    """The result that the model gets, through the real engine."""
    User.objects.update(date_joined=datetime(2020, 5, 1, tzinfo=UTC))
    items = [("Red kettle", "9.99"), ("Blue kettle", "20"), ("100% wool", "9.99"), ("Mug", "5")]
    for number, (item, total) in enumerate(items, 1):
        Order.objects.create(number=number, customer=owner, item=item, total=total)
    Order.objects.create(number=9, customer=make_user("other"), item="Red kettle", total=1)

    def run(tool=ORDERS, client=noeta, **arguments):
        Agent("a", tools=[tool], model=ScriptedModel([call(tool.name, **arguments), "Done."]))
        task = client.start("a", "Find")
        run_until_idle()
        return client.messages(task)[2]

    return run


def where(field, op, value):
    return {"where": [{"field": field, "op": op, "value": value}]}


@pytest.mark.parametrize(
    ("arguments", "numbers"),
    [
        ({}, [1, 2, 3]),
        ({"offset": 3}, [4]),
        ({"text": "KETTLE red"}, [1]),
        ({"text": "%"}, [3]),
        ({"order_by": "-total"}, [2, 1, 3]),
        (where("total", "eq", 9.99), [1, 3]),
        (where("total", "lt", "9.99"), [4]),
        (where("number", "ne", 2), [1, 3, 4]),
        (where("number", "eq", 9), []),
        (where("number", "gt", 10**30), []),
        (where("customer", "eq", 10**30), []),
        (where("item", "contains", "mug"), [4]),
        (where("item", "eq", None), []),
        (where("customer__is_staff", "eq", False), [1, 2, 3]),
        (where("customer__is_staff", "eq", "true"), []),
        (where("customer__date_joined", "lt", "2020-05-01"), []),
        (where("customer__date_joined", "lt", "2020-05-01T00:01"), [1, 2, 3]),
    ],
    ids=str,
)
def test_it_searches_only_the_users_rows(search, arguments, numbers):
    assert [row["number"] for row in json.loads(search(**arguments).text)["rows"]] == numbers


def test_a_time_may_have_a_zone_in_a_project_that_uses_none(search, settings):
    settings.USE_TZ = False
    found = search(**where("customer__date_joined", "eq", "2020-05-01T02:00+02:00"))
    assert len(json.loads(found.text)["rows"]) == 3


def test_the_queryset_must_be_a_function():
    with pytest.raises(ImproperlyConfigured, match="lambda ctx"):
        model_tool(Order, fields=["item"], queryset=Order.objects.all())


def test_it_shows_only_the_named_fields_and_says_when_there_is_more(search):
    few = model_tool(Order, fields=["total"], queryset=lambda ctx: Order.objects, page_size=1)
    assert json.loads(search(few).text) == {"rows": [{"total": "9.99"}], "next_offset": 1}
    assert json.loads(search(few, offset=4).text)["next_offset"] is None
    assert search(few, text="kettle").failure == "error"
    assert (few.name, few.effect) == ("search_order", "read")


@pytest.mark.parametrize(
    "arguments",
    [
        where("customer__password", "contains", "md5"),
        where("id", "eq", 1),
        where("item", "regex", "."),
        where("item__regex", "eq", "."),
        where("customer", "eq", {"password": "x"}),
        where("number", "eq", 1.5),
        where("number", "contains", "1"),
        where("number", "gt", None),
        where("total", "eq", "NaN"),
        where("customer__date_joined", "gt", "soon"),
        {"where": [{"field": "item", "op": "eq", "value": "x", "_connector": "OR"}]},
        {"order_by": "customer__password"},
        {"order_by": "?"},
        {"customer__password__startswith": "m"},
        {"text": "a\0"},
        {"text": "a " * 21},
        {"offset": -1},
    ],
    ids=ascii,
)
def test_anything_else_is_cleanly_refused(search, arguments):
    result = search(**arguments)
    assert result.failure == "error" and "The tool failed" not in result.text


def test_a_key_sorts_by_itself_not_by_the_other_models_ordering(search, monkeypatch):
    monkeypatch.setattr(User._meta, "ordering", ["username"])
    every = model_tool(Order, fields=["number", "customer"], queryset=lambda ctx: Order.objects)
    assert json.loads(search(every, order_by="customer").text)["rows"][0]["number"] == 1


def test_a_task_with_no_owner_sees_nothing(search, system):
    assert search(client=system).text == "This task has no owner."


def test_the_model_is_told_the_fields():
    assert ORDERS.schema.description.startswith("Search orders. Fields: number (positiveinteger)")
    schema = json.loads(ORDERS.schema.parameters)
    assert list(schema["properties"]) == ["text", "where", "order_by", "offset"]
    assert "next_offset" in schema["properties"]["offset"]["description"]


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        (Order, []),
        (Order, "item"),
        (Order, ["colour"]),
        (Order, ["item__lower"]),
        (Order, ["refunds__amount"]),
        (Group, ["permissions__name"]),
        (Permission, ["user"]),
    ],
)
def test_a_field_must_be_one_column_of_one_row(model, fields):
    with pytest.raises(ImproperlyConfigured):
        model_tool(model, fields=fields, queryset=lambda ctx: model.objects)
