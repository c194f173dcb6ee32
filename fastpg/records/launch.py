"""What every kernel takes: buffers of numbers, and the task that says which share to work on."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

# A contiguous array of any dtype. The kernel receives a `Pointer` to its data.
type Buffer = NDArray[Any]

MOST_WORDS = 320  # in a kernel's arguments; ext/launch.pyx has the same
LANES = 16  # the usual width, which LLVM splits over as many registers as the CPU needs
DOUBLE_LANES = 8  # float64 numbers in the widest register


class Task(NamedTuple):
    """Which share of a launch a kernel is to do. The launcher fills it in."""

    number: int  # from 0 to `total` - 1
    total: int
    worker: int  # the thread's number, which picks its scratch memory
    poll: int  # the address of the function that `cancelled` calls
    job: int  # the launch, as `poll` knows it
