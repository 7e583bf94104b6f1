"""The runs that are waiting for a client's tool results.

Nothing here awaits, so of two requests that race for a run exactly one gets it.
"""

import logging
from collections.abc import Sequence

from attrs import define

from tailrace_bridge.holdings import Load
from tailrace_bridge.limits import Limits
from tailrace_bridge.prompt import Prompt
from tailrace_bridge.run import Run

logger = logging.getLogger("tailrace.bridge")


@define
class _Park:
    scope: str
    call_ids: Sequence[str]
    load: Load


class Parks:
    def __init__(self, limits: Limits) -> None:
        self.load = Load()
        self._limits = limits
        self._parks: dict[Run, _Park] = {}  # oldest first
        self._by_call: dict[tuple[str, str], Run] = {}

    def __len__(self) -> int:
        return len(self._parks)

    def admit(self, run: Run, scope: str, call_ids: Sequence[str], ttl: float) -> None:
        """Take the run over: park it, or else close it, and its client's next request starts cold."""
        park = _Park(scope, call_ids, run.load)
        oldest = next(iter(self._parks), None) if len(self._parks) >= self._limits.parked_runs else None
        freed = self._parks[oldest].load if oldest else Load()
        if not run.alive:
            run.close()
        elif any((scope, call_id) in self._by_call for call_id in call_ids):
            self._drop(run, "another parked run has the same call id")
        elif excess := self._excess(self.load - freed + park.load):
            self._drop(run, excess)
        else:
            if oldest:
                self._drop(oldest, f"it is the oldest at the limit of {self._limits.parked_runs} parked runs")
            self._parks[run] = park
            self._by_call.update(((scope, call_id), run) for call_id in call_ids)
            self.load += park.load
            run.expire_after(ttl)

    def resume(self, scope: str, prompt: Prompt) -> Run | None:
        """Hand the prompt's latest results to the run that is waiting for them, if there is one."""
        run = self._by_call.get((scope, prompt.results[-1][0])) if prompt.results else None
        if run is None or not run.alive:
            return None
        results: dict[str, str] = {}
        for call_id, place in reversed(prompt.results):
            if self._by_call.get((scope, call_id)) is not run:
                break
            results.setdefault(call_id, prompt.result_text(place))
        run.resume(prompt, self._remove(run).call_ids, results)
        return run

    def review(self, run: Run) -> None:
        """Account for a run that has grown or died, if it is parked."""
        park = self._parks.get(run)
        if park is None:
            return
        load = run.load
        self.load += load - park.load
        park.load = load
        if not run.alive:
            self._drop(run, "it expired, or its stream ended")
        elif excess := self._excess(self.load):
            self._drop(run, excess)

    def _excess(self, load: Load) -> str | None:
        for amount, limit, unit in (
            (load.backlog_bytes, self._limits.parked_backlog_bytes, "bytes of calls and output"),
            (load.blobs, self._limits.parked_blobs, "blobs"),
            (load.blob_bytes, self._limits.parked_blob_bytes, "bytes of blobs"),
        ):
            if amount > limit:
                return f"parked runs would be over their limit of {limit} {unit}"
        return None

    def _drop(self, run: Run, reason: str) -> None:
        logger.info("closing a Cursor run that awaits tool results: %s", reason)
        if run in self._parks:
            self._remove(run)
        run.close()

    def _remove(self, run: Run) -> _Park:
        park = self._parks.pop(run)
        for call_id in park.call_ids:
            del self._by_call[park.scope, call_id]
        self.load -= park.load
        return park
