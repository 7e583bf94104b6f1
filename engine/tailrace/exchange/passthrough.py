"""A leg whose bytes go to the client as they are. They are decoded only to be watched."""

import re
from collections.abc import Callable

import msgspec

from tailrace.exchange import addressing, memory, recording
from tailrace.exchange.job import Batch, Job, Verbatim
from tailrace.exchange.leg import Leg, is_event_stream
from tailrace.routing.router import Target
from tailrace_streams import jsontext, sse
from tailrace_streams.events import Failure, Usage
from tailrace_streams.faults import Fault, TailraceError
from tailrace_streams.http.transport import Response, read_up_to
from tailrace_streams.losses import Losses
from tailrace_wires import envelope, fields
from tailrace_wires.decoder import Decoder
from tailrace_wires.registry import WIRES

_ENVELOPE = f'"{envelope.PREFIX}'.encode()
_FRAME = re.compile(rb"(?s).+?(?:\n\r\n|\n\n|\r\r|\n\r|\Z)")
_OBJECT = msgspec.json.Decoder(dict[str, object])
_ANY = msgspec.json.Decoder()


class PassthroughLeg(Leg):
    def __init__(self, job: Job, target: Target, *, rethinks: bool) -> None:
        super().__init__(job, target, rethinks=rethinks, max_bytes=None)
        self.resumable = bool(job.front and job.front.relay().resumable)
        self._renames = target.model != job.model
        self._reported = self._opaque = False
        self._withheld_bytes = 0

    async def prepare(self) -> None:
        job, target = self.job, self.target
        job.losses, job.withheld = Losses(), []
        await memory.expand_previous(job)
        members = job.members_for(target)
        if members and self._renames:
            members["model"] = jsontext.raw(target.model)
        if job.expanded:
            members.pop("previous_response_id", None)
        if members and target.settings.extra_body:
            extended = {
                name: jsontext.decode(_ANY, members[name]) for name in target.settings.extra_body if name in members
            }
            fields.merge(extended, target.settings.extra_body)
            members |= {name: jsontext.raw(value) for name, value in extended.items()}
        body = job.body if members == job.members else jsontext.encode(members)
        if members and (job.stateless or _ENVELOPE in body):
            body = self._without_state(body, (lambda slot: True) if job.stateless else envelope.is_envelope) or body
        recording.note_members(job.record, members)
        self._outbound = addressing.passed_through(job, target, body)

    @property
    def replays_state(self) -> bool:
        return self._without_state(self.job.body, lambda slot: not envelope.is_envelope(slot), report=False) is not None

    def _without_state(self, body: bytes, picks: Callable[[str], bool], *, report: bool = True) -> bytes | None:
        try:
            document = jsontext.decode(_OBJECT, body)
        except ValueError:
            return None
        if not (self.job.front and self.job.front.strip_state(document, picks, self.target.settings)):
            return None
        if report:
            self.job.losses.drop("reasoning.state")
        return jsontext.encode(document)

    def last_words(self, fault: Fault) -> Batch:
        job = self.job
        if self.attempt.status_code == fault.status >= 300 or (self.error_body and fault.kind == "overflow"):
            job.upstream_status, job.upstream_headers = self.attempt.status_code or fault.status, self.response_headers
            return Verbatim(self.error_body, True, fault, reported=True)
        if not job.delivered:
            return [Failure(fault)]
        # Of what was held back, only the upstream's own error is true; a finish there would be a lie.
        return Verbatim(self._renamed(b"".join(job.withheld)) if self._reported else b"", True, fault, self._reported)

    async def _run(self) -> None:
        job = self.job
        response = await self._send(self._outbound)
        try:
            status = response.status
            if status == 101 or (status >= 300 and status != 304) or (job.front and status in (204, 304)):
                raise await self._refusal(response)
            wire = WIRES[job.wire or "chat"]
            decoder = wire.decoder(self.target.settings, Losses(), job.options.stream_event_max_bytes, observing=True)
            if not is_event_stream(response.headers):
                await self._document(response, decoder)
            elif job.front:
                await self._stream(response, decoder)
            else:
                await self._copy(response, b"")
            response.done_with()
        finally:
            await response.aclose()

    async def _document(self, response: Response, decoder: Decoder) -> None:
        job = self.job
        body, complete = await read_up_to(response, job.options.non_stream_capture_max, b"", job.reply_bytes.force)
        if not complete:
            await self._copy(response, self._renamed(body, 1))
            return
        events = decoder.whole(body)
        self.progress.watch(events if job.front else [event for event in events if type(event) is Usage])
        fault = self._judge(empty_is_answer=decoder.empty_is_answer)
        # What cannot be read is the client's business. Only a provider's error, or an empty reply, is ours.
        if fault and (decoder.reported or fault.kind == "content"):
            raise TailraceError(fault)
        await self._deliver(Verbatim(self._renamed_document(body), True), len(body))

    async def _copy(self, response: Response, data: bytes) -> None:
        self._listen()
        self.progress.answered = True
        while data := data or await response.read():
            await self._deliver(Verbatim(data), len(data))
            self.timer.touch()
            data = b""
        await self._deliver(Verbatim(b"", True), 0)

    async def _stream(self, response: Response, decoder: Decoder) -> None:
        self._listen()
        job, progress, framer = self.job, self.progress, decoder.framer
        while not decoder.ended:
            try:
                data = await response.read()
            except TailraceError as error:
                if error.fault.kind != "truncated":
                    raise
                data = b""
            self.timer.touch()
            if not data:
                rest = framer.rest()
                await self._sift(rest + b"\n\n" if rest.strip() and sse.is_complete(rest) else b"", decoder)
                progress.watch(decoder.close())
            elif job.delivered == "answer" and not job.withheld:
                frames = framer.take(data)
                events = decoder.decode(frames)
                if decoder.ended and isinstance(events[-1], Failure) and not decoder.reported:
                    frames = _readable(frames)
                progress.watch(events)
                if decoder.ended:
                    job.withheld.append(frames)
                elif frames:
                    await self._deliver(Verbatim(self._renamed(frames)), len(frames))
            else:
                await self._sift(framer.take(data), decoder)
        await self._conclude(decoder)

    async def _sift(self, frames: bytes, decoder: Decoder) -> None:
        """Before the answer begins, pass on only as far as the last content: what follows may be a false ending."""
        job, progress = self.job, self.progress
        ready: list[bytes] = []
        position = 0
        while position < len(frames) and not decoder.ended:
            found = None if progress.answered else _FRAME.match(frames, position)
            frame, deltas = found[0] if found else frames[position:], progress.deltas
            position += len(frame)
            progress.watch(decoder.decode(frame))
            if isinstance(progress.end, Failure) and not decoder.reported:
                frame = _readable(frame)
            job.withheld.append(frame)
            self._withheld_bytes += len(frame)
            self._opaque |= decoder.puzzled or self._withheld_bytes > job.options.stream_terminal_hold_max
            past_recall = progress.answered or self._opaque or (progress.reasoned and not self.resumable)
            if not decoder.ended and (past_recall or progress.deltas > deltas or job.delivered == "answer"):
                ready += job.withheld
                job.withheld, self._withheld_bytes = [], 0
        if ready:
            await self._deliver(Verbatim(self._renamed(data := b"".join(ready))), len(data))
            if self._opaque:
                job.delivered = "answer"

    async def _conclude(self, decoder: Decoder) -> None:
        job = self.job
        fault = self._judge(empty_is_answer=decoder.empty_is_answer)
        if fault and fault.kind == "content" and (job.delivered == "answer" or decoder.puzzled):
            fault = None
        self._reported = decoder.reported
        if fault is None or (self.progress.answered and not self._reported):
            data, job.withheld = b"".join(job.withheld), []
            await self._deliver(Verbatim(self._renamed(data), fault is None), len(data))
        elif self.progress.answered:
            job.delivered = "answer"
        if fault:
            raise TailraceError(fault)

    def _renamed(self, data: bytes, count: int = -1) -> bytes:
        """Claude Code drops its thinking unless the reply names the model that it asked for."""
        if not self._renames:
            return data
        theirs, ours = (
            jsontext.encode(self.attempt.provider_model or self.target.model),
            jsontext.encode(self.job.model),
        )
        for key in (b'"model":', b'"model": '):
            data = data.replace(key + theirs, key + ours, count)
        return data

    def _renamed_document(self, body: bytes) -> bytes:
        try:
            members = jsontext.members(body) if self._renames else {}
        except ValueError:
            return body
        return jsontext.encode(members | {"model": self.job.model}) if "model" in members else body


def _readable(frames: bytes) -> bytes:
    """The events before the first malformed one. Neither that, nor a clean ending behind it, may reach the client."""
    readable = []
    for found in _FRAME.finditer(frames):
        if b"[DONE]" in found[0] or not sse.is_complete(found[0]):
            break
        readable.append(found[0])
    return b"".join(readable)
