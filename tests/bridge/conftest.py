import pytest

from tests.bridge.fake_accounts import FakeAccounts


@pytest.fixture
def accounts():
    with FakeAccounts().in_thread() as fake:
        yield fake
