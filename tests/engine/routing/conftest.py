import pytest

from tests.engine.gateway import Gateway
from tests.fakes import FakeProvider


@pytest.fixture
def gateway():
    """With no config, so it routes by header."""
    with Gateway() as gateway:
        yield gateway


@pytest.fixture
def fake():
    with FakeProvider("chat") as fake:
        yield fake
