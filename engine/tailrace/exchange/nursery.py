"""A request's two tasks, and the one place where all that it holds is released."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from tailrace.exchange import recording
from tailrace.exchange.attempts import Attempts
from tailrace.exchange.job import Job
from tailrace.routing.router import Target
from tailrace.services import budgets
from tailrace.services.messages import Limits, Report, SetLimits
from tailrace_streams.budgets import Hold
from tailrace_streams.faults import Fault, TailraceError, bad_request, echo
from tailrace_streams.ungrouped import Ungrouped

_FIRST_REPLY_BYTES = 4 << 10
_INTERNAL = Fault(500, "proxy", "tailrace failed while serving this request; its log has the cause", "api_error")
_NO_LIMITS = Limits()
_log = logging.getLogger("tailrace")


@asynccontextmanager
async def exchange(job: Job) -> AsyncIterator[None]:
    """Run the source task. The block is the target task, and reads the job's bus. Any ending leaves a record."""
    runtime, record = job.runtime, job.record
    slot = Hold(runtime.allowances[budgets.REQUESTS])
    source = _Source(job, slot)
    began = trio.current_time()
    runtime.running.add(source.interrupt)
    try:
        with Ungrouped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(source.run)
                yield
                if not source.ended:
                    nursery.cancel_scope.cancel()
    finally:
        runtime.running.discard(source.interrupt)
        slot.release()
        job.reply_bytes.release()
        if not job.finished:
            record.status_code, record.client_disconnected, record.error_type = 499, True, "canceled"
        record.duration_ms = (trio.current_time() - began) * 1000
        record.usage, record.losses = recording.total_usage(record), list(job.all_losses())
        recording.note_client(job)
        runtime.services.tell(Report(record), soon=False)


class _Source:
    def __init__(self, job: Job, slot: Hold) -> None:
        self.ended = False
        self._job = job
        self._slot = slot
        self._scope = trio.CancelScope()
        self._fault: Fault | None = None

    def interrupt(self, fault: Fault) -> None:
        self._fault = fault
        self._scope.cancel()

    async def run(self) -> None:
        job = self._job
        attempts = Attempts(job)
        with self._scope:
            try:
                if job.refusal:
                    raise TailraceError(job.refusal)
                await self._slot.reach(1)
                await job.reply_bytes.reach(min(_FIRST_REPLY_BYTES, job.options.max_inflight_response_bytes))
                await attempts.run(await route(job))
                self.ended = True
            except TailraceError as error:
                self._fault = error.fault
            except Exception:
                _log.exception("request %s failed", job.record.id)
                self._fault = _INTERNAL
        if self._fault and not self.ended:
            await job.bus.send(attempts.interrupted(self._fault), 0)
            self.ended = True


async def route(job: Job) -> tuple[Target, ...]:
    targets = job.setup.router.route(job.model, job.steering, job.caller)
    if not (job.front or job.given or job.steering.base_url):
        targets = tuple(t for t in targets if t.base and job.inbound.path in t.settings.passthrough_paths)
        if not targets:
            message = f"the provider of {echo(job.model or '')} does not list this path in passthrough_paths"
            raise bad_request(message, status=404, code="unknown_url")
    await apply_header_limits(job, targets[0])
    return targets


async def apply_header_limits(job: Job, target: Target) -> None:
    steering = job.steering
    limits = Limits(steering.limit_concurrency, steering.limit_requests, steering.limit_tokens)
    if limits != _NO_LIMITS and not job.setup.config.client_keys:
        await job.runtime.services.call(SetLimits(target.provider, limits))
