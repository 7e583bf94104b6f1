import pytest

from tests.benchmarks.kit import Lab


@pytest.fixture
def lab(nursery):
    return Lab(nursery)
