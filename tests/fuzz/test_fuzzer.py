"""The first cases of each target, which keeps the fuzzer in step with the code; and what it has found."""

import pytest

from tailrace_streams.faults import TailraceError
from tailrace_streams.losses import Losses
from tailrace_wires.registry import FRONTS
from tests.fuzz.samples import Samples
from tests.fuzz.targets import TARGETS, run_case


@pytest.mark.parametrize("target", TARGETS)
def test_the_first_cases_find_nothing_and_get_past_the_outer_parser(target):
    samples = Samples()
    assert sum(run_case(target, number, samples) for number in range(200)) > 10


@pytest.mark.parametrize(
    "member",
    [
        b'"tools":[{"type":"function","name":"f","unread":"\xe9"}]',
        b'"tool_choice":{"type":"allowed_tools","unread":"\xe9"}',
        b'"text":{"unread":"\xe9"}',
    ],
)
def test_what_a_response_would_echo_must_be_utf8(member):
    with pytest.raises(TailraceError, match=r"^(tools|tool_choice|text) is not valid UTF-8"):
        FRONTS["responses"].decode_request(b'{"model":"m","input":"Hi",%s}' % member, Losses())
