"""Working memory for one block of samples. Buffers are feature-major, so lanes are samples."""

from fastpg.compiler.simd.decorators import inline
from fastpg.compiler.simd.lanes import LANES
from fastpg.compiler.simd.memory import aligned, record_of
from fastpg.records import BLOCK, Scratch, Task, Workspace


@inline
def workspace(scratch: Scratch, task: Task) -> Workspace:
    """This thread's share of the scratch memory, cut into the fields of a `Workspace`."""
    inputs = aligned(scratch.memory + task.worker * scratch.per_worker)
    hidden = inputs + scratch.input_rows * BLOCK
    rest = hidden + scratch.hidden_rows * BLOCK
    names = [name for name in Workspace._fields if name not in ("inputs", "hidden")]
    others = {name: rest + index * BLOCK * scratch.widest for index, name in enumerate(names)}
    return record_of(Workspace, inputs=inputs, hidden=hidden, **others)


@inline
def padded(count: int) -> int:
    """`count` rounded up to whole vectors."""
    return (count + (LANES - 1)) & -LANES
