"""Logging a database's failures without flooding the log."""

import logging
import math

import trio

_INTERVAL = 60
_log = logging.getLogger("tailrace")


class Outage:
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._logged_at = -math.inf

    def failed(self, error: Exception, consequence: str) -> None:
        if trio.current_time() >= self._logged_at + _INTERVAL:
            self._logged_at = trio.current_time()
            _log.error("cannot write %s: %s; %s", self._subject, error, consequence)

    def ended(self, summary: str = "") -> None:
        if self._logged_at > -math.inf:
            self._logged_at = -math.inf
            _log.warning("writing %s again%s", self._subject, summary)
