from argparse import ArgumentParser
from datetime import timedelta
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError

from dispatch import clock
from dispatch.models import Task
from dispatch.records import selection, terminal
from dispatch.records.purge import purge
from dispatch.records.terminal import count


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "A tree is chosen if it meets every condition that is given."
    parser.add_argument(
        "tasks", nargs="*", type=terminal.task_id, metavar="TASK", help="Any task of a tree."
    )
    parser.add_argument(
        "--older-than", type=terminal.amount, metavar="DAYS", help="Trees that ended this long ago."
    )
    owner = parser.add_mutually_exclusive_group()
    owner.add_argument("--owner", metavar="USERNAME", help="This user's trees, open ones too.")
    owner.add_argument("--owner-id", metavar="PK", help="The same, even for a deleted user.")
    parser.add_argument("--confirm", action="store_true", help="Without it, nothing is changed.")
    parser.add_argument(
        "--wait",
        type=terminal.amount,
        default=60,
        metavar="SECONDS",
        help="For a running task to stop once it is cancelled. Default: %(default)s.",
    )


def handle(command: BaseCommand, confirm: bool, wait: float, **options: Any) -> None:
    roots = _choose(**options)
    trees = list(selection.describe(roots))
    for tree in trees:
        terminal.say(command, f"{tree.root}  {tree.agent}  {_size([tree])}")
    if not confirm:
        command.stdout.write(f"Would remove {count(len(trees), 'tree')}: {_size(trees)}.")
        command.stdout.write("Nothing was changed. Add --confirm to go ahead.")
        return
    with terminal.plain_errors():
        left = set(purge(roots, wait))
    removed = [tree for tree in trees if tree.root not in left]
    tasks = count(sum(tree.tasks for tree in removed), "task")
    command.stdout.write(f"Removed {count(len(removed), 'tree')} of {tasks}.")
    if left:
        raise CommandError(f"Cancelled, but still running: {' '.join(sorted(left))}. Purge again.")


def _choose(
    tasks: list[str],
    older_than: float | None,
    owner: str | None,
    owner_id: str | None,
    **options: Any,
) -> list[str]:
    choices = []
    if tasks:
        if unknown := set(tasks) - Task.objects.in_bulk(tasks).keys():
            raise CommandError(f"There is no task {min(unknown)}.")
        choices.append(selection.holding(tasks))
    if older_than is not None:
        choices.append(selection.finished_before(clock.now() - timedelta(days=older_than)))
    if owner is not None or owner_id is not None:
        choices.append(selection.owned_by(_user_pk(owner, owner_id)))
    if not choices:
        raise CommandError("Name tasks, or give --older-than, --owner or --owner-id.")
    return sorted(set.intersection(*map(set, choices)))


def _user_pk(name: str | None, pk: str | None) -> object:
    users = get_user_model()
    try:
        if name is None:
            users._meta.pk.run_validators(key := users._meta.pk.to_python(pk))
            return key
        return users._base_manager.get(**{users.USERNAME_FIELD: name}).pk
    except ObjectDoesNotExist:
        raise CommandError(
            f"There is no user {name!r}. For a deleted one, use --owner-id."
        ) from None
    except ValidationError:
        raise CommandError(f"{pk!r} is not a user's primary key.") from None


def _size(trees: list[selection.Tree]) -> str:
    tasks = count(sum(tree.tasks for tree in trees), "task")
    events = count(sum(tree.events for tree in trees), "event")
    still_open = sum(tree.open_tasks for tree in trees)
    return f"{tasks}, {events}" + (f", {still_open:,} open (cancelled first)" if still_open else "")
