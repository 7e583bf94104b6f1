import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def bare_environment(tmp_path_factory):
    """No provider keys and no proxy settings reach a test, so nothing can leave this machine."""
    kept = {
        name: value for name, value in os.environ.items() if name == "PATH" or name.startswith(("PYTEST_", "TEST_"))
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - set(kept):
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield
