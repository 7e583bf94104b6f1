"""The soak's judge can find each thing that it looks for."""

import pytest

from tailrace_bench.scenarios.audit import LEAVE, Audit, Kill, Ticket
from tailrace_bench.scenarios.verdicts import Verdicts
from tailrace_streams.blocks import Text, ToolCall
from tailrace_streams.events import BlockStart, Delta
from tailrace_streams.faults import Fault, truncated

ARGUMENTS = '{"text":" 7.0 7.1 7.2 7.3 7.4 7.5 7.6 7.7"}'


def ticket(fate=None, **facts):
    return Ticket(7, "chat:chat", fate, tokens=2, calls=1, **facts)


@pytest.mark.parametrize(
    ("fate", "finished", "text", "calls", "right"),
    [
        (None, True, " 7.0 7.1", [ARGUMENTS], True),
        ("cut", False, " 7.0", [], True),
        (LEAVE, False, " 7.0 7.1", [ARGUMENTS[:12]], True),
        (None, True, " 7.0 7.1", [], False),
        (None, True, " 7.0", [ARGUMENTS], False),
        (None, True, " 7.0 7.1", [ARGUMENTS] * 2, False),
        ("cut", False, " 8.0", [], False),
        ("cut", False, " 7.0 7.0", [], False),
        ("cut", True, " 7.0 7.1", [ARGUMENTS], False),
    ],
)
def test_a_reply_must_be_its_own_and_finish_only_if_it_was_whole(fate, finished, text, calls, right):
    events = [BlockStart(0, Text()), Delta(0, text)]
    for index, arguments in enumerate(calls, 1):
        events += [BlockStart(index, ToolCall("id", "note")), Delta(index, arguments)]
    judged = ticket(fate, finished=finished)
    judged.judge(events)
    assert Audit([judged]).wrong() == ([] if right else [judged])


def test_a_kill_excuses_only_what_its_worker_was_serving():
    broke = truncated().fault
    victim, spared = (ticket(began=9, ended=10.1, port=port, fault=broke) for port in (1, 2))
    earlier, later = (ticket(began=began, ended=began + 1, port=1, fault=broke) for began in (3, 11))
    audit = Audit([victim, spared, earlier, later], [Kill(10, frozenset({2}))])
    assert audit.failed_without_cause() == audit.unrecorded([]) == [spared, earlier, later]


def test_a_simulated_fault_is_a_cause_to_fail_but_not_to_hang():
    ended, hung = ticket("stall", fault=truncated().fault), ticket("stall", fault=Fault(499, "canceled", "no end"))
    assert Audit([ended, hung]).failed_without_cause() == [hung]


@pytest.mark.parametrize(("records", "surplus"), [("ab", 0), ("abx", 0), ("abxy", 1), ("abb", 1)])
def test_a_request_has_one_record_at_most(records, surplus):
    audit = Audit([ticket(record_id="a"), ticket(record_id="b"), ticket()])
    assert audit.surplus_records(list(records)) == surplus


def test_a_figure_over_its_target_is_a_miss(capsys):
    verdicts = Verdicts()
    verdicts.at_most("cost", 1.5, 1.5, "×")
    verdicts.at_most("cost", 1.51, 1.5, "×")
    assert verdicts.missed == 1
    assert capsys.readouterr().out.splitlines()[1] == "MISS  cost: 1.51× (target: at most 1.5×)"
