"""The package as a user gets it, away from this checkout."""

import re
import sys
import zipfile

import pytest
import requests

from tests.support import pages
from tests.support.model_server import Call, ModelServer
from tests.support.processes import ROOT, wait_for

PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
ON_THE_TESTS_DATABASE = """
import environ
DATABASES = {"default": environ.Env().db_url()}
"""
ADD_ROWS = """
from django.contrib.auth.models import Permission, User
from shop.models import Order

for name, codename in [("ann", "start_task"), ("max", "approve_refund")]:
    user = User.objects.create_user(name, password="pw", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename=codename))
Order.objects.create(id=7, customer=User.objects.get(username="ann"), total=25)
"""
LIST_REFUNDS = "from shop.models import Refund; print(*Refund.objects.values_list('amount')[:9])"


@pytest.mark.cluster
@pytest.mark.timeout(600)
def test_the_wheel_serves_the_site_and_the_integration_page(project):
    folder = project.folder
    programs = folder / "env/bin"
    project.call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    project.call(sys.executable, "-m", "venv", "--without-pip", "env")
    (wheel,) = folder.glob("dist/*.whl")
    into_env = ("--python", programs / "python", "install", "--no-compile")
    project.call(*PIP, *into_env, "--constraint", ROOT / "constraints.txt", wheel)

    follow_the_integration_page(project, programs)
    use_the_bundled_site(project, programs)


def follow_the_integration_page(project, programs):
    project.call(programs / "django-admin", "startproject", "mysite", ".")
    project.manage = [programs / "python", "manage.py"]
    project.run("startapp", "shop")
    pages.apply(ROOT / "docs/integration.md", project.folder)
    with (project.folder / "mysite/settings.py").open("a") as settings:
        settings.write(ON_THE_TESTS_DATABASE)
    project.run("makemigrations", "shop")
    assert project.attempt(*project.manage, "migrate").stderr == ""
    project.run("shell", "-c", ADD_ROWS)

    script = [Call("find_order", {"number": 7}), Call("refund", {"number": 7, "amount": "25"})]
    with ModelServer([*script, "It is refunded."]) as model:
        project.environ |= model.environ
        project.start("noeta", "serve", "--port", project.port)
        project.wait_until_serving()
        assert "/admin/login/" in requests.get(f"{project.url}/agents/").url
        assert requests.get(f"{project.url}/static/noeta/live.js").ok
        ann, manager = (project.sign_in("/admin/login/", name) for name in ("ann", "max"))
        task_page = ann.post(f"{project.url}/orders/7/refund/").url

        asks = f"{project.url}/agents/api/asks/"
        (ask,) = wait_for(lambda: manager.get(asks).json()["results"], 60)
        assert ann.post(f"{asks}{ask['id']}/approve/", json={}).status_code == 403
        assert manager.post(f"{asks}{ask['id']}/approve/", json={}).ok
        wait_for(lambda: "It is refunded." in ann.get(task_page).text, what="the answer")
    assert project.run("shell", "-v0", "-c", LIST_REFUNDS) == "(Decimal('25.00'),)\n"
    # The page's asgi.py, which `noeta serve` has no need of.
    project.call(programs / "python", "-c", "import mysite.asgi")
    assert "Warning" not in project.output


def use_the_bundled_site(project, programs):
    project.manage = [programs / "noeta"]
    project.environ |= {"DATABASE_URL": "", "NOETA_HOME": str(project.folder / "home")}
    assert "Order 1001, Kettle" in project.run("run", "refund-desk", "What have I ordered?")

    project.start("serve", "--port", 0)
    link = wait_for(lambda: re.search(r"(http\S+)/login/\S+/\n", project.output), 60)
    session, site = requests.Session(), link[1]
    assert "Sign in" in session.get(f"{site}/login/").text
    home = session.get(link[0].strip()).text
    assert "What have I ordered?" in home
    assets = re.findall(r'"(/static/.+?)"', home)
    assert assets
    assert [path for path in [*assets, "/admin/"] if not session.get(site + path).ok] == []


@pytest.mark.database_free
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="This is not a clone.")
def test_an_install_from_git_has_every_committed_file(project):
    project.call(*PIP, "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
    (wheel,) = project.folder.glob("*.whl")
    folders = ("ledger", "dispatch", "noeta_site", "templates")
    listed = project.call("git", "-C", ROOT, "ls-tree", "-r", "--name-only", "HEAD", *folders)
    expected = {re.sub("^templates/", "noeta_site/templates/", name) for name in listed.split()}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
