"""Runs a command, and turns whatever goes wrong into one line and an exit code."""

import io
import os
import sys
from argparse import Namespace

from ..errors import AuthError, FitlineError, UsageError
from .text import one_line

# A shell reports 128 + 13 for a process that SIGPIPE has ended.
CLOSED_PIPE = 141


def run_command(flags: Namespace) -> int:
    # httpx loads a command line of its own, with click, rich and pygments, unless that import
    # fails. It would be a third of the time that a short command takes.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from ..client import Client
    from . import commands

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with Client(flags.url) as client:
            getattr(commands, flags.function)(client, flags)
        sys.stdout.flush()
    except BrokenPipeError:
        _drop_output()
        return CLOSED_PIPE
    except UsageError as error:
        return _fail(error.detail, 2)
    except AuthError as error:
        return _fail(f"{error} The command line takes its key from FITLINE_KEY.")
    except FitlineError as error:
        return _fail(str(error))
    except UnicodeEncodeError as error:
        return _fail(f"An argument is not valid text: {error.object!r}.", 2)
    except OSError as error:
        _drop_output()
        cause = error.strerror or str(error)
        return _fail(f"{error.filename}: {cause}." if error.filename else f"{cause}.")
    return 0


def _fail(message: str, code: int = 1) -> int:
    print(f"fitline: {one_line(message)}", file=sys.stderr)
    return code


def _drop_output() -> None:
    """Python flushes standard output as it exits, and would complain if that failed again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
