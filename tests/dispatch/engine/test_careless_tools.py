"""Tools that are written like views, or that leave something behind."""

import functools

import pytest
from django.contrib.auth.models import Group
from django.shortcuts import get_object_or_404
from django.utils import timezone, translation

from dispatch.agents import ToolContext, ToolError, tool
from dispatch.testing import call
from tests.dispatch.engine.helpers import run, texts


@pytest.mark.parametrize("effect", ["external", "atomic"])
def test_an_async_tool_behind_a_plain_decorator_runs_or_is_refused(noeta, effect):
    sent = []

    def logged(function):
        return functools.wraps(function)(lambda: function())

    @tool(effect=effect)
    @logged
    async def send():
        sent.append(1)
        return "sent"

    (result,) = texts(noeta, run(noeta, [call("send"), "."], tools=[send]))
    if effect == "atomic":
        assert (sent, "cannot be async" in result) == ([], True)
    else:
        assert (sent, result) == ([1], "sent")


def test_a_rolled_back_change_to_the_owner_is_not_seen_by_later_tools(noeta):
    @tool(effect="atomic")
    def promote(ctx: ToolContext):
        ctx.user.is_superuser = True
        ctx.user.save()
        raise ToolError("No.")

    @tool(effect="read")
    def look(ctx: ToolContext):
        return ctx.user.is_superuser

    task = run(noeta, [call("promote"), call("look"), "."], tools=[promote, look])
    assert texts(noeta, task) == ["No.", "false"]


def test_a_time_zone_and_language_end_with_the_call(noeta):
    @tool
    def localise():
        found = f"{timezone.get_current_timezone_name()} {translation.get_language()}"
        timezone.activate("Asia/Tokyo")
        translation.activate("de")
        return found

    with translation.override("fr"):
        task = run(noeta, [call("localise"), call("localise"), "."], tools=[localise])
    assert texts(noeta, task) == ["UTC fr"] * 2


def test_get_object_or_404_is_a_clean_refusal(noeta):
    find = tool(name="find")(lambda: get_object_or_404(Group, pk=1))
    task = run(noeta, [call("find"), "."], tools=[find])
    assert texts(noeta, task) == ["No Group matches the given query."]
