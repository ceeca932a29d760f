"""The kit as a host uses it: in Django's TestCase, and under pytest-django."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group, User
from django.test import TestCase

from dispatch import clock as real_clock
from dispatch.agents import Agent, tool
from dispatch.client import Client
from dispatch.testing import (
    LiveModelCall,
    ScriptedModel,
    block_live_models,
    call,
    clock,
    run_until_idle,
    use_model,
)
from dispatch.toolkit import sleep
from tests.support.model_server import ModelServer


@tool(effect="atomic")
def add_group(name: str) -> str:
    return Group.objects.create(name=name).name


class InATestCase(TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.user = User.objects.create_superuser("root")

    def setUp(self):
        self.enterContext(block_live_models())
        self.noeta = Client(self.user)
        Agent("a", tools=[add_group, sleep], model="anthropic:some-model")

    def test_a_timer_fires_when_the_clock_passes_it(self):
        script = [call("sleep", seconds=7 * 86_400), call("add_group", name="late"), "Done."]
        with use_model(ScriptedModel(script)), clock() as time:
            task = self.noeta.start("a", "Go")
            run_until_idle()
            time.advance(timedelta(days=6))
            run_until_idle()
            self.assertFalse(Group.objects.exists())
            time.advance(86_400)
            run_until_idle()
        self.assertEqual((self.noeta.state(task).answer, Group.objects.count()), ("Done.", 1))
        self.assertEqual(real_clock.offset_micros, 0)

    def test_a_failed_atomic_tool_leaves_the_tests_transaction_usable(self):
        twice = [call("add_group", name="same"), call("add_group", name="same"), "Done."]
        with use_model(ScriptedModel(twice)), self.assertLogs("noeta.engine"):
            task = self.noeta.start("a", "Go")
            run_until_idle()
        self.assertIn("IntegrityError", self.noeta.messages(task)[-2].text)
        self.assertEqual(Group.objects.count(), 1)

    def test_a_live_call_fails_the_test(self):
        self.noeta.start("a", "Go", files=[("a.txt", "Sizing a file is no call.")])
        with self.assertRaisesMessage(LiveModelCall, "anthropic:some-model"):
            run_until_idle()


def test_a_blocked_call_never_reaches_the_server_and_works_afterwards(noeta):
    with ModelServer(["Live."]) as server:
        Agent("a", model=server.provider("chat"))
        task = noeta.start("a", "Go")
        with block_live_models(), pytest.raises(LiveModelCall):
            run_until_idle()
        assert server.requests == []
        run_until_idle()
    assert noeta.state(task).answer == "Live."


def test_a_script_wins_over_a_block_inside_it(noeta):
    Agent("a", model="openai:some-model")
    task = noeta.start("a", "Go")
    with use_model(ScriptedModel(["Scripted."])), block_live_models():
        run_until_idle()
    assert noeta.state(task).answer == "Scripted."
