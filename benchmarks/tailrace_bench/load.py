"""Generating load: what is sent when, and to whom."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import trio
from attrs import frozen

from tailrace_bench.client import Endpoint
from tailrace_bench.errors import BenchError, first_of
from tailrace_bench.timing import Tally, time_request
from tailrace_bench.workload import MadeUp, RequestFile
from tailrace_streams.faults import Fault, clip

MAX_IN_FLIGHT = 10_000

_PULSE = 0.02
_MAX_RATE_WARMUP = 8


@frozen
class Load:
    """A closed loop of `concurrency` users, or `rate` new requests a second whatever becomes of the others."""

    concurrency: int | None = None
    rate: float | None = None

    def __str__(self) -> str:
        return f"concurrency {self.concurrency}" if self.concurrency else f"{self.rate:g} requests/s"


@frozen(kw_only=True)
class Plan:
    workload: MadeUp | RequestFile
    loads: Sequence[Load]
    requests: int
    """For each endpoint at each load."""
    warmup: int
    """For each endpoint."""
    rounds: int
    timeout: float

    def shares(self, load: Load) -> list[int]:
        """The requests of each round: as far as can be, the same number for every user, so that none stands idle."""
        users = load.concurrency or 1
        turns, spare = divmod(self.requests, users)
        rounds = max(min(self.rounds, turns), 1)
        return [(turns + number) // rounds * users + (0 if number else spare) for number in range(rounds)]

    def total(self, endpoints: int) -> int:
        return endpoints * (self.warmup + self.requests * len(self.loads))


def widest(loads: Sequence[Load]) -> int:
    """How many connections a warm-up should open."""
    return max(load.concurrency or min(math.ceil(load.rate or 1), _MAX_RATE_WARMUP) for load in loads)


@frozen
class Run:
    endpoint: Endpoint
    load: Load
    tally: Tally


class Benchmark:
    def __init__(self, plan: Plan, endpoints: Sequence[Endpoint]) -> None:
        self.plan = plan
        self.endpoints = endpoints
        self.runs = [Run(endpoint, load, Tally()) for load in plan.loads for endpoint in endpoints]
        """They fill as requests end, so a benchmark that is cancelled keeps what it has measured."""
        self._bodies = {endpoint.name: plan.workload.bodies(endpoint) for endpoint in endpoints}
        self._untried = set(self._bodies)
        self._advance: Callable[[str, bool], None] = lambda stage, failed: None

    async def run(self, advance: Callable[[str, bool], None] | None = None) -> None:
        """`advance` hears of each request that ends: what it was part of, and whether it failed."""
        plan, self._advance = self.plan, advance or self._advance
        for endpoint in self.endpoints:
            warming = Run(endpoint, Load(widest(plan.loads)), Tally())
            await self._round(warming, plan.warmup, f"{endpoint.name}, warm-up")
        for load in plan.loads:
            runs = [run for run in self.runs if run.load == load]
            for share in plan.shares(load):
                for run in runs:
                    await self._round(run, share, f"{run.endpoint.name}, {load}")
                runs = runs[1:] + runs[:1]  # none is always the first

    async def _round(self, run: Run, count: int, stage: str) -> None:
        began, cpu = trio.current_time(), time.process_time()
        try:
            async with trio.open_nursery() as watching:
                watching.start_soon(_watch_lag, run.tally)
                async with trio.open_nursery() as nursery:
                    if run.load.rate:
                        await self._arrive(nursery, run, run.load.rate, count, stage)
                    turns = iter(range(count))
                    for _ in range(run.load.concurrency or 0):
                        nursery.start_soon(self._take_turns, run, turns, stage)
                watching.cancel_scope.cancel()
        except* BenchError as errors:
            raise BenchError(str(first_of(errors))) from None
        finally:
            run.tally.seconds += trio.current_time() - began
            run.tally.cpu_seconds += time.process_time() - cpu

    async def _take_turns(self, run: Run, turns: Iterator[int], stage: str) -> None:
        for _ in turns:
            body = next(self._bodies[run.endpoint.name])
            await self._send(run, body, trio.current_time(), stage)

    async def _arrive(self, nursery: trio.Nursery, run: Run, rate: float, count: int, stage: str) -> None:
        """A request is timed from when it was due, so a wait on our side cannot hide a slow endpoint."""
        began, places = trio.current_time(), trio.Semaphore(MAX_IN_FLIGHT)

        async def send(body: bytes, due: float) -> None:
            await self._send(run, body, due, stage)
            places.release()

        for number in range(count):
            body, due = next(self._bodies[run.endpoint.name]), began + number / rate
            await places.acquire()
            await trio.sleep_until(due)
            nursery.start_soon(send, body, due)

    async def _send(self, run: Run, body: bytes, start: float, stage: str) -> None:
        endpoint = run.endpoint
        first = endpoint.name in self._untried
        self._untried.discard(endpoint.name)
        sample = await time_request(endpoint, body, start, self.plan.timeout)
        if first and sample.fault and (why := _hopeless(endpoint, sample.fault)):
            raise BenchError(f"{endpoint.name}: {why}")
        run.tally.add(sample)
        self._advance(stage, sample.fault is not None)


async def _watch_lag(tally: Tally) -> None:
    while True:
        due = trio.current_time() + _PULSE
        await trio.sleep_until(due)
        tally.lag_ms.extend([1000 * (trio.current_time() - due)])


def _hopeless(endpoint: Endpoint, fault: Fault) -> str | None:
    """Why there is no point in going on, if this is how an endpoint's first request ended."""
    if fault.code == "upstream_unreachable":
        return fault.message
    said = f"({fault.status}: {clip(fault.message, 200)})"
    if fault.status in (401, 403):
        problem = "refused the key" if endpoint.secrets else "wants a key; name its variable with --key-env"
        return f"{endpoint.url} {problem} {said}"
    if fault.kind in ("denied", "quota") or fault.status in (405, *range(300, 400)):
        return f"{endpoint.url} does not serve {endpoint.model} {said}"
    return None
