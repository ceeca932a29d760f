import re
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_site import default_model, home
from noeta_site.default_model import MODEL_FOR_KEY
from tests.support.model_server import Call, ModelServer

pytestmark = pytest.mark.database_free


def test_help_loads_no_django_and_writes_nothing(script, tmp_path):
    done = script("--help", PYTHONPROFILEIMPORTTIME="1")
    assert done.returncode == 0
    assert all(name in done.stdout for name in ("serve", "run", "worker", "signin"))
    assert "argparse" in done.stderr
    assert "django" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_first_runs_at_once_set_up_one_site(script, tmp_path):
    with ModelServer(reply_to) as server, ThreadPoolExecutor() as pool:
        environ = server.environ | {"NOETA_MODEL": "openai-chat:test-model"}
        runs = list(pool.map(lambda _: script("run", "support", "My orders?", **environ), "ab"))

    assert [(run.returncode, run.stdout) for run in runs] == [(0, "You have a kettle.\n")] * 2
    assert sum("Setting up the database" in run.stderr for run in runs) == 1
    assert all(re.search(r"support: list_orders.*\n.*Kettle", run.stderr) for run in runs)
    assert stat.S_IMODE((tmp_path / ".noeta").stat().st_mode) == 0o700
    assert stat.S_IMODE((tmp_path / ".noeta/secret_key").stat().st_mode) == 0o600


def reply_to(request):
    has_result = request.messages[-1]["role"] == "tool"
    return "You have a kettle." if has_result else Call("list_orders", {})


def test_the_production_set_up_passes_the_deploy_check_without_an_sdk(script):
    done = script(
        *("manage", "check", "--deploy", "--database", "default", "--fail-level", "WARNING"),
        NOETA_URL="https://agents.example.com",
        ANTHROPIC_API_KEY="unused",
        PYTHONPROFILEIMPORTTIME="1",
    )
    assert (done.returncode, done.stdout) == (
        0,
        "System check identified no issues (0 silenced).\n",
    )
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "django" in imported
    assert not imported & {"anthropic", "openai", "mcp"}


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("NOETA_URL", "agents.example.com", "NOETA_URL must look like"),
        ("NOETA_LEASE_SECONDS", "soon", "NOETA_LEASE_SECONDS must be a number"),
        ("NOETA_APPS", "no_such_app", "No module named 'no_such_app'"),
    ],
)
def test_a_bad_variable_gets_one_clear_line(script, variable, value, said):
    done = script("run", "assistant", "Hello", **{variable: value})
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert said in done.stderr


def test_other_settings_are_refused_instead_of_ignored(script, tmp_path):
    done = script("purge", "--older-than", "0", "--confirm", "--settings=staging")
    assert (done.returncode, "use django-admin" in done.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_racing_processes_agree_on_one_secret_key(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        (key,) = set(pool.map(home.secret_key, [tmp_path] * 16))
    assert len(key) >= 50
    assert home.secret_key(tmp_path) == key


@pytest.mark.parametrize("variable", MODEL_FOR_KEY)
def test_a_key_selects_a_model_with_a_known_price(monkeypatch, variable):
    from dispatch.providers.registry import resolve
    from ledger.messages import Usage

    monkeypatch.setenv(variable, "unused")
    provider = resolve(default_model.default_model())
    assert provider.name.startswith(variable.partition("_")[0].lower())
    assert provider.cost(Usage(1000, 1000)) > 0

    monkeypatch.setenv("NOETA_MODEL", "openai-chat:local")
    assert default_model.default_model() == "openai-chat:local"
