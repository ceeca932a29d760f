import pytest

from dispatch.management.commands.noeta import Command


@pytest.mark.parametrize(
    "line",
    [
        "--settings=prod -v 0 --traceback verify",
        "verify --settings=prod -v 0 --traceback",
        "--settings prod run agent goal --verbosity=0 --traceback",
        "-v 0 token --traceback create ann --settings prod",
    ],
)
def test_djangos_own_options_may_stand_anywhere(line):
    options = Command().create_parser("manage.py", "noeta").parse_args(line.split())
    assert (options.settings, options.verbosity, options.traceback) == ("prod", 0, True)
    assert options.no_color is False
