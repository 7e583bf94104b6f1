import pytest

from tests.bridge.fake_accounts import FakeAccounts

pytest.register_assert_rewrite("tests.bridge.fake_cursor", "tests.bridge.harness")


@pytest.fixture
def accounts():
    with FakeAccounts().in_thread() as fake:
        yield fake
