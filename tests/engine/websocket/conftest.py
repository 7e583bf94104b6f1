from contextlib import ExitStack

import pytest

from tests.daemon import Daemon, provider
from tests.engine.websocket.sockets import Socket
from tests.fakes import WIRES, FakeProvider


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A daemon, with a provider named after each wire."""
    with ExitStack() as stack:
        fakes = {wire: stack.enter_context(FakeProvider(wire, key="up-key", demand_state=True)) for wire in WIRES}
        config = 'max_retries = 0\nmax_request_bytes = "1MiB"\n' + "".join(map(provider, fakes, fakes.values()))
        yield stack.enter_context(Daemon(tmp_path_factory.mktemp("daemon"), config)), fakes
        assert [fake.refusals for fake in fakes.values()] == [[]] * len(fakes)


@pytest.fixture
def daemon(served):
    return served[0]


@pytest.fixture
def fakes(served):
    return served[1]


@pytest.fixture
def socket(daemon):
    with Socket(daemon) as socket:
        yield socket
