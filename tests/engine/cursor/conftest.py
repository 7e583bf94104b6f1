import pytest

from tests.bridge.fake_cursor import FakeCursor
from tests.bridge.harness import TOKEN
from tests.daemon import Daemon
from tests.sdk import DRIVERS, WEATHER


@pytest.fixture(scope="session")
def shared_cursor():
    with FakeCursor().in_thread() as cursor:
        yield cursor


@pytest.fixture
def cursor(shared_cursor):
    yield shared_cursor
    shared_cursor.check()


@pytest.fixture(scope="session")
def cursor_config(shared_cursor):
    return (
        f'max_retries = 0\n[providers.cursor]\nbase_url = "{shared_cursor.url}"\napi_key = "{TOKEN}"\n'
        'headers = { x-request-id = "{{uuid4}}" }\n'
    )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, cursor_config):
    with Daemon(tmp_path_factory.mktemp("daemon"), cursor_config, workers=2) as daemon:
        yield daemon
    assert TOKEN not in daemon.log


@pytest.fixture
def client(daemon, cursor):
    """Makes SDK clients. Each request comes on a new connection, so one after another they meet both workers."""

    def connect(wire="chat", route="configured", *, to=daemon, model="auto", key=TOKEN, headers=None, **options):
        headers = {"connection": "close"} | (headers or {})
        if route == "configured":
            model, key = f"cursor/{model}", options.pop("client_key", "dummy-key")
        else:
            headers |= {"x-proxy-base-url": cursor.url, "x-proxy-format": "cursor"}
        clients.append(DRIVERS[wire](to.url, model, key=key, headers=headers, **{"tools": [WEATHER]} | options))
        return clients[-1].user("What is the weather?")

    clients = []
    yield connect
    for each in clients:
        each.sdk.close()
