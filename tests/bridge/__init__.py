import pytest

pytest.register_assert_rewrite("tests.bridge.fake_cursor", "tests.bridge.harness")
