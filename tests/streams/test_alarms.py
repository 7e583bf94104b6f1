import math

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st
from trio.testing import MockClock

from tailrace_streams.alarms import Alarm, Timer

SECONDS = st.sampled_from([0, 0.001, 0.3, 0.99, 1, 1.5, 7]).map(lambda seconds: seconds + 1 / 4096)


@given(st.lists(st.lists(st.tuples(SECONDS, SECONDS | st.just(math.inf)), max_size=5), max_size=4))
def test_an_alarm_rings_exactly_when_it_is_due_however_it_is_moved(plans):
    async def follow(plan):
        rung, expected = [], []
        alarm = Alarm(lambda: rung.append(trio.current_time()))
        for pause, delay in plan:
            alarm.set(trio.current_time() + delay)
            expected += [trio.current_time() + delay] if delay <= pause else []
            await trio.sleep(pause + 1e-6)
        alarm.close()
        await trio.sleep(10)
        assert rung == pytest.approx(expected)

    async def main():
        async with trio.open_nursery() as nursery:
            for plan in plans:
                nursery.start_soon(follow, plan)

    trio.run(main, clock=MockClock(autojump_threshold=0))


async def run_out(timer, touches):
    with timer.scope:
        timer.limit(5, "a byte")
        for _ in range(touches):
            await trio.sleep(4)
            timer.touch()
        await trio.sleep_forever()
    timer.close()
    return trio.current_time()


async def test_each_touch_renews_a_timer(autojump_clock):
    assert await run_out(Timer(), touches=3) == pytest.approx(17)


async def test_no_touch_lifts_the_ceiling(autojump_clock):
    assert await run_out(Timer(10), touches=3) == pytest.approx(10)


async def test_a_paused_timer_starts_afresh_when_it_resumes(autojump_clock):
    timer = Timer()
    with timer.scope:
        timer.limit(0.5, "a byte")
        timer.pause()
        await trio.sleep(60.2)
        timer.resume()
        await trio.sleep_forever()
    assert trio.current_time() == pytest.approx(60.7)
