import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from tailrace_streams.bus import MAX_BATCHES, MAX_BYTES, Bus


@pytest.mark.parametrize(("size", "fit"), [(0, MAX_BATCHES), (MAX_BYTES // 3, 3), (MAX_BYTES * 9, 1)])
async def test_a_sender_waits_at_either_bound_and_nothing_is_lost(size, fit):
    bus, sent = Bus(), []

    async def send():
        for number in range(50):
            await bus.send(number, size)
            sent.append(number)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(send)
        await wait_all_tasks_blocked()
        assert len(sent) == fit
        assert [await bus.receive() for _ in range(50)] == list(range(50))


async def test_the_last_batch_fits_a_full_bus_and_nothing_follows_it():
    bus = Bus()
    while bus.offer("batch", 0):
        pass
    bus.end_with("end")
    assert [await bus.receive() for _ in range(MAX_BATCHES + 1)][-1] == "end"
    assert not bus.offer("more", 0)


async def test_a_cancelled_receiver_loses_nothing():
    bus = Bus()
    with trio.move_on_after(0):
        await bus.receive()
    bus.offer("later", 0)
    assert await bus.receive() == "later"
