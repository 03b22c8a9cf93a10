"""Logging that cannot leak. Libraries print messages at DEBUG, and exceptions quote the values that caused them."""

import logging
import sys
import threading
import traceback
import warnings
from types import TracebackType
from typing import Any

from wardwatch.models.errors import UserError

_ExcInfo = tuple[type[BaseException], BaseException, TracebackType | None] | tuple[None, None, None]


def describe(error: BaseException) -> str:
    """An exception's type, and its message only where that is known to be safe."""
    safe = isinstance(error, UserError) or (isinstance(error, OSError) and error.errno is not None)
    return f"{type(error).__name__}: {error}" if safe else type(error).__name__


def stack_of(error: BaseException | None) -> str:
    """A traceback that is safe under any program's logging set-up."""
    parts: list[str] = []
    while error is not None and len(parts) < 5:
        parts.append("".join(traceback.format_tb(error.__traceback__)) + describe(error))
        error = error.__cause__ or error.__context__
    return "Traceback:\n" + "\nwhich led to:\n".join(reversed(parts))


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        if isinstance(record.msg, BaseException):
            record.msg = describe(record.msg)
        elif record.name == "asyncio":  # its further lines quote the failed task's exception
            record.msg = str(record.msg).partition("\n")[0].partition("(")[0]
        if isinstance(record.args, tuple):
            record.args = tuple(describe(arg) if isinstance(arg, BaseException) else arg for arg in record.args)
        return super().format(record)

    def formatException(self, ei: _ExcInfo) -> str:
        return stack_of(ei[1])


def configure_logging(level: str, timestamps: bool = False) -> None:
    """`level` applies to Wardwatch alone."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s" if timestamps else "%(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("wardwatch").setLevel(level.upper())
    # These log each retry of an outage, many times a second. Wardwatch reports outages itself.
    for library in ("aiokafka", "kafka"):
        logging.getLogger(library).setLevel(logging.WARNING if level == "debug" else logging.CRITICAL)
    sys.excepthook = lambda *details: logging.critical("unexpected error", exc_info=details)
    threading.excepthook = _log_thread_error
    warnings.filterwarnings("ignore", category=DeprecationWarning)


def _log_thread_error(details: Any) -> None:
    logging.critical("unexpected error in a thread", exc_info=details.exc_value)
