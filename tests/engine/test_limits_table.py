"""The table of limits in docs/operations.md is true to the config's schema."""

import re
from pathlib import Path

import attrs
import pytest

from tailrace.config import load
from tailrace.config.schema import Options
from tailrace.daemon import responses_socket as socket
from tailrace.daemon.supervisor import NEED_RESTART

PAGE = (Path(__file__).parents[2] / "docs" / "operations.md").read_text("utf-8")
ROWS = re.findall(r"^\| `(\w+)` \| (.+?) \|", PAGE.partition("## Limits and timeouts")[2], re.MULTILINE)


def test_every_numeric_key_has_exactly_one_row():
    numeric = [field.name for field in attrs.fields(Options) if type(field.default) in (int, float)]
    assert sorted(key for key, value in ROWS if value != "unset") == sorted(numeric)


@pytest.mark.parametrize(("key", "value"), ROWS)
def test_a_row_shows_the_default_as_it_would_be_written(key, value):
    shown = None if value == "unset" else getattr(load.parse(f"{key} = {value.strip('`')}").options, key)
    assert shown == getattr(Options(), key)


def test_a_websockets_limits_are_those_in_force():
    assert f"| {socket.MAX_RUNNING}; {socket.MAX_PENDING} |" in PAGE
    assert f"| {socket.MAX_STREAM_IDS}, of {socket.MAX_STREAM_ID_LENGTH} characters each |" in PAGE
    assert f"| Lifetime | {socket.LIFETIME // 60} minutes |" in PAGE


def test_the_keys_that_take_a_restart_are_named():
    sentence = PAGE.partition("A restart is needed for")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", sentence)) == sorted(NEED_RESTART)
