"""rlox, which has no build for Python 3.14, in the interpreter that RLOX_PYTHON names.

That process times its own calls, so the pipe costs it nothing.
"""

import functools
import os
import pickle
import subprocess
import sys
import timeit


@functools.cache
def _process():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen([os.environ["RLOX_PYTHON"], __file__], **pipes)


def _ask(request):
    pickle.dump(request, _process().stdin)
    _process().stdin.flush()
    return pickle.load(_process().stdout)


class Rlox:
    """A contender in a race. Only the one that was made last can run."""

    def __init__(self, function, *arguments):
        self.result = _ask((function, arguments))

    def timeit(self, calls):
        return _ask(calls)


def serve():
    import rlox

    while sys.stdin.buffer.peek():
        match pickle.load(sys.stdin.buffer):
            case function, arguments:
                call = functools.partial(getattr(rlox, function), *arguments)
                answer = call()
            case calls:
                answer = timeit.timeit(call, number=calls)
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    serve()
