import pytest
from django.contrib.auth.models import Permission

from dispatch import agents, testing
from dispatch.client import Client
from tests.support.processes import Cluster

pytest_plugins = ["tests.support.browser"]


@pytest.fixture(autouse=True)
def _agents_stay_in_their_test():
    registry = dict(agents.registry)
    definitions = {name: set(places) for name, places in agents.definitions.items()}
    yield
    for table, saved in ((agents.registry, registry), (agents.definitions, definitions)):
        table.clear()
        table.update(saved)


@pytest.fixture
def make_user(db, django_user_model):
    """make_user("ann", "start_task"): a user with those permissions, whose password is "pw"."""

    def make(name, *codenames, **fields):
        user = django_user_model.objects.create_user(name, password="pw", **fields)
        user.user_permissions.set([Permission.objects.get(codename=code) for code in codenames])
        return user

    return make


@pytest.fixture
def owner(make_user):
    return make_user("owner", "start_task")


@pytest.fixture
def noeta(owner):
    """The owner's Client."""
    return Client(owner)


@pytest.fixture
def system(db):
    return Client.system()


@pytest.fixture
def clock():
    with testing.clock() as movable:
        yield movable


@pytest.fixture
def cluster(transactional_db):
    """cluster("tests.some.app", processes=1, lease=15, **environ) starts a real `noeta worker`."""
    started = []

    def start(*apps, **options):
        started.append(Cluster(*apps, **options))
        return started[-1].wait_until_ready()

    yield start
    for each in started:
        each.close()
