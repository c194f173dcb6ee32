"""The `fastpg` command."""

import signal
import sys
from collections.abc import Sequence

from fastpg.cli.arguments import UsageError, parse
from fastpg.cli.watchdog import Terminated, Watchdog


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with Watchdog() as watchdog:
            arguments = parse(argv)
            arguments.watchdog = watchdog
            arguments.run(arguments)
    except KeyboardInterrupt as interruption:
        return 128 + (signal.SIGTERM if isinstance(interruption, Terminated) else signal.SIGINT)
    except (
        ValueError,
        TypeError,
        OSError,
        ImportError,
        MemoryError,
        ArithmeticError,
        RuntimeError,
    ) as error:
        print("fastpg:", *str(error).split(), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    return 0
