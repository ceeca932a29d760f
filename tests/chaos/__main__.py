"""python -m tests.chaos [--database sqlite|postgres] [--tasks N] [--faults N] [--seed N]"""

import argparse
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack

import django
from django.core.management import call_command

from tests.support.postgres import Postgres

SETTLE_SECONDS = 120


def main():
    parser = argparse.ArgumentParser(description="Run errands on real clusters through faults.")
    parser.add_argument("--database", choices=["sqlite", "postgres"], help="default: each in turn")
    parser.add_argument("--tasks", type=int, default=1000, help="errands; each has two children")
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.database is None:
        again = [sys.executable, "-m", "tests.chaos", *sys.argv[1:], "--database"]
        return max(subprocess.call([*again, name]) for name in ("sqlite", "postgres"))
    with ExitStack() as stack:
        home = stack.enter_context(tempfile.TemporaryDirectory(prefix="noeta-chaos-"))
        postgres = stack.enter_context(Postgres()) if options.database == "postgres" else None
        os.environ.update(
            DJANGO_SETTINGS_MODULE="noeta_site.settings",
            DATABASE_URL=postgres.url if postgres else f"sqlite:///{home}/chaos.db",
            NOETA_HOME=home,
            NOETA_APPS="tests.chaos.app",
            CHAOS_TRACE=f"{home}/trace",
        )
        django.setup()
        call_command("migrate", verbosity=0)
        return run(options, postgres)


def run(options, postgres):
    from django.contrib.auth.models import Permission, User

    from dispatch.models import Task
    from tests.chaos import checker
    from tests.chaos.faults import Saboteur
    from tests.chaos.people import People, persist

    owner = User.objects.create_user("owner")
    owner.user_permissions.add(Permission.objects.get(codename="start_task"))
    people, began = People(owner, random.Random(options.seed)), time.monotonic()
    saboteur = Saboteur(random.Random(options.seed), options.faults, postgres, CHAOS_PAUSE=0.03)
    unsettled = Task.objects.exclude(status="completed").exclude(reason="parked")
    try:
        saboteur.start()
        while saboteur.is_alive() or len(people.accepted) < options.tasks:
            # Errands are spread over the faults, so that each fault finds some at work.
            share = (saboteur.done.total() + 1) / options.faults if saboteur.is_alive() else 1
            if len(people.accepted) < min(share, 1) * options.tasks:
                people.start()
            people.answer_everything()
            time.sleep(0.1)
        give_up = time.monotonic() + SETTLE_SECONDS
        while persist(unsettled.exists) and time.monotonic() < give_up:
            people.answer_everything()
            time.sleep(0.1)
    finally:
        saboteur.close()
    if saboteur.error:
        raise saboteur.error
    found = checker.violations(people.accepted, os.environ["CHAOS_TRACE"])
    report(options, people, saboteur, found, time.monotonic() - began)
    return int(bool(found))


def report(options, people, saboteur, found, seconds):
    from django.contrib.auth.models import Group

    from dispatch.models import Task, Wake
    from ledger import log
    from ledger.models import Event

    figures = {
        "tasks, with children": Task.objects.count(),
        "faults": f"{saboteur.done.total()} {dict(sorted(saboteur.done.items()))}",
        "inputs accepted": sum(inputs.total() for inputs in people.accepted.values()),
        "attempts abandoned": Event.objects.filter(type="StepAttemptAbandoned").count(),
        "atomic writes": Group.objects.count(),
        "completed": Task.objects.filter(status="completed").count(),
        "parked": Task.objects.filter(reason="parked").count(),
        "violations": len(found),
    }
    print(f"{options.database}, seed {options.seed}, {options.tasks} errands, {seconds:.0f} s")
    for name, value in figures.items():
        print(f"  {name}: {value}")
    for violation in found[:30]:
        print(f"  ! {violation}")
        # The database is about to be thrown away.
        for task_id in re.findall(r"[0-9a-f-]{36}", violation)[:1]:
            for event in log.read(task_id):
                print(f"      {event.seq} {event.time:%T.%f} {event.type} {event.stored[:200]}")
            print("      left:", list(Wake.objects.filter(task=task_id).values()))


if __name__ == "__main__":
    sys.exit(main())
