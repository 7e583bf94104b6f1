import pytest

from tailrace_streams.blocks import Text, ToolCall
from tailrace_streams.events import Annotation, BlockStart, BlockStop, Delta, Failure, Finish, TurnStart, Usage
from tailrace_streams.faults import TailraceError, truncated
from tailrace_streams.order import OrderCheck

START, TEXT, CALL, FAILURE = TurnStart(), BlockStart(0, Text()), ToolCall("a", "f"), Failure(truncated().fault)


@pytest.mark.parametrize(
    "events",
    [
        [FAILURE],
        [START, Usage(), Finish()],
        [START, TEXT, BlockStart(1, CALL), Delta(0, "a"), Delta(1, "{}"), BlockStop(1), BlockStop(0), Finish()],
        [START, TEXT, BlockStop(0), Annotation(0), Finish()],
        [START, BlockStart(0, CALL), Finish("length")],
        [START, TEXT, FAILURE],
    ],
)
def test_legal_turns_end(events):
    check = OrderCheck()
    for event in events:
        check.admit(event)
    assert check.ended


@pytest.mark.parametrize(
    "events",
    [
        [TEXT],
        [Usage()],
        [START, START],
        [START, Delta(0, "a")],
        [START, BlockStart(1, Text())],
        [START, TEXT, TEXT],
        [START, TEXT, BlockStop(0), Delta(0, "a")],
        [START, TEXT, BlockStop(0), BlockStop(0)],
        [START, BlockStart(0, CALL), Annotation(0)],
        [START, TEXT, Finish("length")],
        [START, BlockStart(0, CALL), Finish("tool_calls")],
        [START, Finish(), Usage()],
        [START, TEXT, FAILURE, Delta(0, "a")],
        [START, "not an event"],
    ],
)
def test_the_first_event_out_of_place_is_refused(events):
    check = OrderCheck()
    for event in events[:-1]:
        check.admit(event)
    with pytest.raises(TailraceError, match="out of order"):
        check.admit(events[-1])
