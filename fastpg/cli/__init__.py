"""The `fastpg` command."""

import signal
import sys
from collections.abc import Sequence

from fastpg.cli.arguments import UsageError, parse


class Terminated(KeyboardInterrupt):
    """SIGTERM, which is handled as Ctrl-C is."""


def _terminate(*_: object) -> None:
    raise Terminated


def main(argv: Sequence[str] | None = None) -> int:
    usual = signal.signal(signal.SIGTERM, _terminate)
    try:
        arguments = parse(argv)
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
    finally:
        signal.signal(signal.SIGTERM, usual)
    return 0
