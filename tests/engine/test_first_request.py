"""What a newcomer does first: no key, no config, any SDK."""

import pytest

from tests.daemon import Daemon
from tests.sdk import DRIVERS


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as daemon:
        yield daemon


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize("client", ["chat", "responses", "anthropic"])
def test_the_demo_model_answers_on_every_wire(daemon, client, streamed):
    answer = DRIVERS[client](daemon.url, "demo/echo").user("Hello there").ask(streamed)
    assert answer.text == "[simulated] You said: Hello there"
