"""The `samebits` command.

This module must work when only the client is installed. Each command imports its heavy modules
when it runs, and not at the top, so that `--help` is fast.
"""

import gc
import sys
import time
import traceback
from collections.abc import Sequence

from samebits.errors import InvalidRequestError, NotFoundError, PermissionDeniedError, SamebitsError
from samebits_daemon.cli.streams import complain
from samebits_daemon.local import extras

BAD_INPUT = 2
INCOMPLETE = 3
INTERRUPTED = 130
STARTED = time.monotonic() - time.process_time()  # about when Python started


def collect_seldom() -> None:
    """Run the garbage collector less often: a sweep holds millions of objects and few cycles."""
    gc.set_threshold(100_000)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status, which is 1 only for a finding."""
    collect_seldom()
    try:
        extras.require("cli")
        from samebits_daemon.cli.group import invoke

        return invoke(sys.argv[1:] if arguments is None else arguments)
    except (InvalidRequestError, NotFoundError, PermissionDeniedError) as error:
        complain(str(error))
        return BAD_INPUT
    except SamebitsError as error:
        complain(str(error))
        return INCOMPLETE
    except KeyboardInterrupt:
        complain("interrupted")
        return INTERRUPTED
    except Exception:
        complain(f"unexpected failure, which is a bug in samebits:\n{traceback.format_exc()}")
        return INCOMPLETE
