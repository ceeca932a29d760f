"""The `noeta` script: `manage.py noeta` on the bundled site, whose database it keeps migrated."""

import argparse
import os
import sys

from dispatch.commands import SUBCOMMANDS

_COMMANDS = SUBCOMMANDS | {
    "signin": "Print a link that signs a user in once.",
    "manage": "Run one of Django's commands, such as createsuperuser.",
}


def main() -> None:
    # Django is loaded only once a command is known, so that help is quick.
    parser = argparse.ArgumentParser("noeta", description="Durable, auditable AI agent tasks.")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        choices.add_parser(name, help=summary)
    command, rest = parser.parse_args(sys.argv[1:2]).command, sys.argv[2:]

    if any(word.partition("=")[0] == "--settings" for word in rest):
        parser.error("this script has the bundled site's settings. For others, use django-admin.")
    # Whatever project the shell is set up for, this script must not migrate it.
    os.environ["DJANGO_SETTINGS_MODULE"] = "noeta_site.settings"
    if os.environ.get("NOETA_APPS"):
        sys.path.append(os.getcwd())  # noqa: PTH109
    try:
        _run(command, rest)
    except KeyboardInterrupt:
        sys.exit(130)


def _run(command: str, rest: list[str]) -> None:
    import django
    from django.core.exceptions import ImproperlyConfigured
    from django.core.management import execute_from_command_line
    from django.db import OperationalError

    wants_help = not {"-h", "--help"}.isdisjoint(rest)
    try:
        django.setup()
        if not wants_help and not (command == "manage" and rest[:1] == ["migrate"]):
            _migrate()
    except (ImproperlyConfigured, ModuleNotFoundError, OperationalError, OSError) as error:
        sys.exit(f"noeta: {error}")
    if command in SUBCOMMANDS:
        execute_from_command_line(["", "noeta", command, *rest])
    else:
        execute_from_command_line(["noeta", *(rest if command == "manage" else [command, *rest])])


def _migrate() -> None:
    from django.conf import settings
    from django.core.management import call_command

    from dispatch.commands.ready import needs_migrations
    from noeta_site.home import locked

    with locked(settings.HOME):
        if needs_migrations():
            print("Setting up the database.", file=sys.stderr)
            call_command("migrate", verbosity=0, interactive=False)
