"""Logs are JSON lines on standard error. They hold no keys, and no data from rows."""

import logging
import sys
import traceback
from datetime import UTC, datetime

import msgspec


class JsonFormatter(logging.Formatter):
    """Adds the dict given as `extra={"fields": ...}` to the line."""

    def __init__(self, *, quote_errors: bool) -> None:
        super().__init__()
        self._quote_errors = quote_errors

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "message": record.getMessage().encode(errors="replace").decode(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's message may quote a cell.
            line["error"] = ascii(error) if self._quote_errors else type(error).__name__
            line["traceback"] = "".join(traceback.format_tb(error.__traceback__))
        return msgspec.json.encode(line).decode()


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter(quote_errors=level == "debug"))
    for name, threshold in (("fitline", level.upper()), ("uvicorn", "WARNING")):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(threshold)
    # Libraries without a handler, such as asyncio, log through `lastResort`, so it writes JSON too.
    logging.lastResort = logging.StreamHandler(sys.stderr)
    logging.lastResort.setFormatter(handler.formatter)
    logging.lastResort.setLevel(logging.WARNING)
    # Uvicorn's own access log would repeat ours, and would show query strings.
    logging.getLogger("uvicorn.access").disabled = True
