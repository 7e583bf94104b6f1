import os
import uuid
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.engine.spend.books import Books
from tests.fakes import FakeProvider


@pytest.fixture(params=["sqlite", "postgres"])
def books(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def sqlite(tmp_path):
    return Books(tmp_path)


@pytest.fixture
def encoding():
    return "UTF8"


@pytest.fixture
def postgres(tmp_path, encoding):
    if not (url := os.environ.get("TEST_DATABASE_URL")):
        pytest.skip("TEST_DATABASE_URL is not set")
    name = f"tailrace_test_{uuid.uuid4().hex}"
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 LOCALE 'C' ENCODING '{encoding}'")
        books = Books(tmp_path, urlsplit(url)._replace(path=f"/{name}").geturl())
        books.admin, books.name = admin, name
        yield books
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def fake():
    with FakeProvider("chat") as fake:
        yield fake
