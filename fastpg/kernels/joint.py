"""The kernel functions of a `JointHead`: each passes every part to that part's distribution."""

from collections.abc import Callable, Sequence
from typing import Any

from fastpg.compiler.simd.decorators import by_types, inline, jit
from fastpg.compiler.simd.lanes import Lanes, broadcast, where
from fastpg.compiler.simd.memory import record_of, viewed_as
from fastpg.compiler.simd.values import FLOAT32, INT32, Pointer
from fastpg.kernels.heads import kernel_function
from fastpg.records import BLOCK, PART_WORDS, Head, HeadCode, JointHead, Part, Workspace, head_class


@inline
def part_at(table: Pointer, index: int) -> Part:
    return Part._make(table[index * PART_WORDS + word] for word in range(PART_WORDS))


@inline
def _rows_of(work: Workspace, part: Part) -> Workspace:
    """The workspace as a part sees it, with its own rows first."""
    return work._replace(
        outputs=work.outputs + part.first_output * BLOCK,
        probabilities=work.probabilities + part.first_output * BLOCK,
        delta=work.delta + part.first_output * BLOCK,
        actions=work.actions + part.first_action * BLOCK,
    )


@inline
def _share_of(head: JointHead, part: Part) -> Head:
    whole = head.whole
    return Head(
        size=part.size,
        choices=whole.choices + part.first_action,
        low=whole.low + part.first_action,
        high=whole.high + part.first_action,
        own=whole.own + part.first_own,
        learnt_at=where(whole.learnt_at < 0, -1, whole.learnt_at + part.first_own),
    )


def _by_tag(name: str, distributions: Sequence[type[HeadCode]]) -> Callable[..., Any]:
    """A chain of `if`s that calls the function `name` of the distribution with a part's tag."""
    distribution, *others = distributions
    function, tag = jit(kernel_function(distribution, name)), distribution.tag

    @inline
    def head_for(head: JointHead, part: Part) -> Head:
        share, element = _share_of(head, part), INT32 if distribution.discrete else FLOAT32
        low, high = viewed_as(share.low, element), viewed_as(share.high, element)
        return record_of(head_class(distribution), **share._asdict() | {"low": low, "high": high})

    def call(head: JointHead, part: Part, *arguments: object) -> object:
        return function(head_for(head, part), *arguments)

    if not others:
        return call
    otherwise = jit(_by_tag(name, others), forceinline=True)

    def call_if_tagged(head: JointHead, part: Part, *arguments: object) -> object:
        if part.tag == tag:
            return function(head_for(head, part), *arguments)
        return otherwise(head, part, *arguments)

    return call_if_tagged


def _on_part(name: str) -> Callable[..., Any]:
    return by_types(lambda head, *_: _by_tag(name, head.instance_class.distributions))


_prepare = _on_part("prepare")
_choose = _on_part("choose")
_applied: Callable[..., Lanes] = _on_part("applied")
_log_prob = _on_part("log_prob")
_score = _on_part("score")
_add_entropy_slope = _on_part("add_entropy_slope")
_metric = _on_part("metric")
_divergence = _on_part("divergence")


def prepare(head: JointHead, work: Workspace, count: int, masks: Pointer, mask_size: int) -> None:
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        _prepare(head, part, _rows_of(work, part), count, masks + part.first_mask, mask_size)


def choose(head: JointHead, work: Workspace, column: int, streams: Lanes, greedy: bool) -> Lanes:
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        streams = _choose(head, part, _rows_of(work, part), column, streams, greedy)
    return streams


def applied(head: JointHead, dimension: int, action: Lanes) -> Lanes:
    index = head.part_count - 1
    while dimension < part_at(head.parts, index).first_action:
        index -= 1
    part = part_at(head.parts, index)
    return _applied(head, part, dimension - part.first_action, action)


def log_prob(head: JointHead, work: Workspace, column: int) -> Lanes:
    total = broadcast(0, work.outputs)
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        total += _log_prob(head, part, _rows_of(work, part), column)
    return total


def score(head: JointHead, work: Workspace, column: int, weight: Lanes, gradient: Pointer) -> None:
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        _score(head, part, _rows_of(work, part), column, weight, gradient)


def add_entropy_slope(
    head: JointHead, work: Workspace, column: int, weight: Lanes, gradient: Pointer
) -> None:
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        _add_entropy_slope(head, part, _rows_of(work, part), column, weight, gradient)


def metric(
    head: JointHead, work: Workspace, column: int, weight: Lanes, direction: Pointer, out: Pointer
) -> None:
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        _metric(head, part, _rows_of(work, part), column, weight, direction, out)


def divergence(
    head: JointHead, work: Workspace, other_head: JointHead, other: Workspace, column: int
) -> Lanes:
    total = broadcast(0, work.outputs)
    for index in range(head.part_count):
        part = part_at(head.parts, index)
        ours, theirs = _rows_of(work, part), _rows_of(other, part)
        total += _divergence(head, part, ours, _share_of(other_head, part), theirs, column)
    return total
