"""Crashes before and after each commit of an errand, one at a time."""

import importlib
import itertools
import random

import pytest
from django.contrib.auth.models import Group
from django.db import transaction

from dispatch.engine import execution
from dispatch.queue.hold import Hold
from ledger import log
from tests.dispatch.engine.helpers import Crash, run_through_crashes

HOOKS = {"before": "_prepare", "after": "_committed"}


@pytest.fixture
def errand(transactional_db, owner, clock, tmp_path, monkeypatch):
    """errand(when, n) runs one, crashing at its nth commit. It returns None if it has fewer."""
    importlib.reload(importlib.import_module("tests.chaos.app.agents"))
    from tests.chaos import checker
    from tests.chaos.people import People

    people = People(owner, random.Random(1))
    monkeypatch.setenv("CHAOS_TRACE", str(trace := tmp_path / "trace"))

    def run(when, n):
        commits, real = itertools.count(1), getattr(Hold, HOOKS[when])

        def hook(*arguments):
            if next(commits) == n:
                raise Crash
            return real(*arguments)

        before = {kind: checker.traced(trace, kind).total() for kind in KINDS}
        rows, crashes = Group.objects.count(), 0
        with monkeypatch.context() as patch:
            patch.setattr(Hold, HOOKS[when], hook)
            task = people.start()
            for _ in range(5):
                crashes += run_through_crashes()
                people.answer_everything()
                clock.advance(1)
        state = log.load(task).state
        runs = {kind: checker.traced(trace, kind).total() - before[kind] for kind in KINDS}
        return crashes, state, runs, Group.objects.count() - rows

    run.violations = lambda: checker.violations(people.accepted, trace)
    return run


KINDS = {"model": 9, "read": 2, "atomic": 5, "idempotent": 1, "external": 1}


@pytest.mark.parametrize("when", HOOKS)
def test_a_crash_at_any_commit_changes_nothing(errand, when):
    parked = 0
    for n in itertools.count(1):
        crashes, state, runs, rows = errand(when, n)
        if state.status == "suspended":
            parked += 1
            assert runs["external"] == (when == "before")
        else:
            assert (state.status, rows, runs["external"]) == ("completed", 5, 1)
            again = {kind for kind in KINDS if runs[kind] != KINDS[kind]}
            # Only the one piece of work whose record was about to commit is done again.
            assert len(again) <= (when == "before"), (n, runs)
            assert all(runs[kind] - KINDS[kind] == (2 if kind == "read" else 1) for kind in again)
        if not crashes:
            break
    # The external call is in doubt from the commit of its start to that of its result.
    assert (n > 30, parked, errand.violations()) == (True, 1, [])


def test_the_checker_catches_an_atomic_write_that_commits_apart_from_its_result(
    errand, monkeypatch
):
    def apart(engine, cleared):
        with transaction.atomic():
            outcome = execution._invoke(engine, cleared)
        execution._close(engine, cleared.call, outcome)

    monkeypatch.setattr(execution, "_run_atomic", apart)
    for n in range(4, 8):
        errand("before", n)
    assert any(found.endswith("has 2 rows for 1 results") for found in errand.violations())
