"""The daemon's log, on standard error: text, or one JSON object a line."""

import logging
import sys
import time

from tailrace.records import Record
from tailrace_streams import jsontext


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": record.created, "level": record.levelname.lower(), "message": super().format(record)}
        return jsontext.encode(entry).decode()


def configure(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    text = logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_JsonFormatter() if log_format == "json" else text)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("tailrace").setLevel(logging.INFO)


def request_line(record: Record, log_format: str) -> str:
    if log_format == "json":
        return jsontext.encode(
            {"time": record.start, "level": "info", "message": "request", "request": record}
        ).decode()
    return f"{time.strftime('%Y-%m-%d %H:%M:%S')} {record.line()}"
