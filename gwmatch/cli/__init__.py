"""The command line. Heavy imports wait until the arguments and the outputs have been checked."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from .arguments import check_outputs, parser


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    try:
        check_outputs(args)
        from . import commands

        getattr(commands, args.command.replace("-", "_"))(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        if argv is None:  # the process is ours, and need not wait for threads that are still busy
            os._exit(130)
        return 130
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, MemoryError, FloatingPointError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        print("gwmatch: error:", " ".join(message.split()) or "out of memory", file=sys.stderr)
        return 1
    return 0
