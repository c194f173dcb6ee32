"""The rollout loop: act, step, record and restart, for one group of simulator instances."""

from typing import Any

from fastpg.compiler.simd.decorators import inline, jit
from fastpg.compiler.simd.lanes import (
    LANES,
    clip,
    first_lanes,
    is_finite,
    lane_bits,
    load,
    lowest_bit,
    minimum,
    prefetch,
    store,
)
from fastpg.compiler.simd.memory import call_with_struct, cancelled, copy, copy_short, fetch_add
from fastpg.compiler.simd.values import Pointer
from fastpg.kernels.policy import act, from_memory, from_row
from fastpg.kernels.streams import stream_for
from fastpg.kernels.workspace import workspace
from fastpg.records import (
    BAD_ACTION,
    BAD_OBSERVATION,
    BAD_REWARD,
    BLOCK,
    CALLS,
    ENDLESS_EPISODE,
    EPISODE,
    SIMULATOR_FAILED,
    STEP,
    WHEREABOUTS_SIZE,
    AnyHead,
    Block,
    Endings,
    Fleet,
    Functions,
    Groups,
    Network,
    Plan,
    Scratch,
    Tape,
    Task,
)


@inline
def _block(
    simulator: Functions,
    fleet: Fleet,
    tape: Tape,
    model: Network,
    head: AnyHead,
    first: int,
    count: int,
    row: int,
) -> Block:
    current = from_row(fleet.current, first, model, head)
    return Block(
        count,
        simulator.context,
        fleet.states + first * simulator.state_size,
        fleet.simulator_streams + first,
        current.actions,
        current.observations,
        current.masks,
        tape.rewards + row,
        tape.terminated + row,
        tape.truncated + row,
    )


@inline
def _seed_episode(fleet: Fleet, plan: Plan, instance: int) -> None:
    episode = plan.first_episode + fleet.episodes[instance]
    fleet.simulator_streams[instance] = stream_for(plan.simulator_key, episode)
    fleet.policy_streams[instance] = stream_for(plan.policy_key, episode)
    fleet.returns[instance] = fleet.lengths[instance] = 0


@jit
def _forget(model: Network, first: int, count: int) -> None:
    for at in range(first * model.memory_size, (first + count) * model.memory_size):
        model.memories[at] = 0


@inline
def _hold_noise(fleet: Fleet, plan: Plan, instance: int) -> None:
    """Put the policy's stream where it was for the other steps of this stretch."""
    episode = stream_for(plan.policy_key, plan.first_episode + fleet.episodes[instance])
    fleet.policy_streams[instance] = stream_for(episode, fleet.lengths[instance] // plan.noise_hold)


@inline
def _tally(fleet: Fleet, plan: Plan, tape: Tape, instance: int, row: int, count: int) -> Any:
    """Count one step for a vector of instances; returns the bits of those that need attention."""
    inside = first_lanes(count)
    returns = load(fleet.returns + instance, inside) + load(tape.rewards + row, inside)
    lengths = load(fleet.lengths + instance, inside) + 1
    terminated = load(tape.terminated + row, inside) != 0
    truncated = (load(tape.truncated + row, inside) != 0) | (lengths >= plan.max_steps)
    store(fleet.returns + instance, returns, inside)
    store(fleet.lengths + instance, lengths, inside)
    store(tape.terminated + row, terminated, inside)
    store(tape.truncated + row, truncated, inside)
    notable = terminated | truncated | ~is_finite(returns) | (lengths > plan.step_cap)
    return lane_bits(inside & notable)


@inline
def _fail(groups: Groups, plan: Plan, task: Task, reason: int, instance: int) -> Any:
    groups.failure[task.number], groups.culprit[task.number] = reason, instance
    return fetch_add(plan.failures, 1)


@inline
def _announce(plan: Plan, task: Task, fleet: Fleet, instance: int) -> None:
    here = plan.whereabouts + task.number * WHEREABOUTS_SIZE
    here[EPISODE] = plan.first_episode + fleet.episodes[instance]
    here[STEP] = fleet.lengths[instance]
    here[CALLS] += 1


@jit
def _simulate(
    function: int, block: Block, features: int, low: float, high: float
) -> tuple[int, int]:
    """Call the simulator and check what it observed. Returns a fault or 0, and the row at fault."""
    completed = call_with_struct(function, block)
    if completed != block.size:
        return SIMULATOR_FAILED, clip(completed, 0, block.size - 1)
    for start in range(0, block.size * features, LANES):
        inside = first_lanes(block.size * features - start)
        seen = load(block.observations + start, inside)
        outside = lane_bits(inside & ~((seen >= low) & (seen <= high)))
        if outside:
            return BAD_OBSERVATION, (start + lowest_bit(outside)) // features
    return 0, 0


@inline
def _record_inputs(
    fleet: Fleet, tape: Tape, model: Network, head: AnyHead, first: int, count: int, row: int
) -> None:
    recorded, current = (
        from_row(tape.decisions, row, model, head),
        from_row(fleet.current, first, model, head),
    )
    copy(recorded.observations, current.observations, count * model.inputs)
    copy(recorded.masks, current.masks, count * current.mask_size)


@inline
def _log_ending(
    endings: Endings, ending: int, fleet: Fleet, instance: int, row: int, features: int
) -> None:
    endings.rows[ending] = row
    endings.episodes[ending] = fleet.episodes[instance]
    endings.returns[ending] = fleet.returns[instance]
    endings.lengths[ending] = fleet.lengths[instance]
    final = fleet.current.observations + instance * features
    copy(endings.observations + ending * features, final, features)


@inline
def _move_instance(fleet: Fleet, model: Network, head: AnyHead, target: int, source: int) -> None:
    to, origin = (from_row(fleet.current, row, model, head) for row in (target, source))
    copy(to.observations, origin.observations, model.inputs)
    copy(to.masks, origin.masks, origin.mask_size)
    into, remembered = (from_memory(model, row).memories for row in (target, source))
    copy(into, remembered, model.memory_size)
    streams = fleet.simulator_streams, fleet.policy_streams
    for column in (*streams, fleet.episodes, fleet.returns, fleet.lengths):
        column[target] = column[source]


def advance(
    task: Task,
    model: Network,
    head: AnyHead,
    scratch: Scratch,
    simulator: Functions,
    fleet: Fleet,
    plan: Plan,
    groups: Groups,
    tape: Tape,
    endings: Endings,
) -> Any:
    """Run until the group's episodes, tape or log of endings run out. It can be called again."""
    group, work = task.number, workspace(scratch, task)
    first, active = groups.first[group], groups.active[group]
    row, ending = groups.row[group], groups.ending[group]
    claimed, claimed_stop = groups.claimed[group], groups.claimed_stop[group]
    expected = model.inputs, plan.observation_low, plan.observation_high

    while groups.started[group] < active and not cancelled(task):
        instance = first + groups.started[group]
        count = minimum(plan.strip, first + active - instance)
        for offset in range(count):
            _seed_episode(fleet, plan, instance + offset)
        _forget(model, instance, count)
        block = _block(simulator, fleet, tape, model, head, instance, count, row)
        _announce(plan, task, fleet, instance)
        fault, culprit = _simulate(simulator.reset, block, *expected)
        if fault:
            return _fail(groups, plan, task, fault, instance + culprit)
        groups.started[group] += count

    while (
        active
        and row + active <= groups.row_stop[group]
        and ending + active <= groups.ending_stop[group]
        and not plan.failures[0]
        and not cancelled(task)
    ):
        groups.row[group] = row + active  # so that a failure below loses no episode that has ended
        groups.steps[group] += active
        _record_inputs(fleet, tape, model, head, first, active, row)
        if not plan.num_envs:
            copy(tape.episodes + row, fleet.episodes + first, active)
            copy(tape.times + row, fleet.lengths + first, active)

        if plan.noise_hold > 1:
            for instance in range(first, first + active):
                _hold_noise(fleet, plan, instance)

        for offset in range(0, active, BLOCK):
            instance, count = first + offset, minimum(BLOCK, active - offset)
            done = act(
                from_memory(model, instance),
                head,
                work,
                from_row(fleet.current, instance, model, head),
                count,
                fleet.policy_streams + instance,
                plan.deterministic,
                tape.decisions.actions + (row + offset) * head.size,
                tape.log_probs + (row + offset),
            )
            if done < count:
                return _fail(groups, plan, task, BAD_ACTION, instance + done)

        for offset in range(0, active, LANES):
            store(tape.truncated + (row + offset), 0, first_lanes(active - offset))
        offset = 0
        while offset < active:
            if offset and cancelled(task):
                return 0
            count = minimum(plan.strip, active - offset)
            block = _block(simulator, fleet, tape, model, head, first + offset, count, row + offset)
            _announce(plan, task, fleet, first + offset)
            fault, culprit = _simulate(simulator.step, block, *expected)
            if fault:
                return _fail(groups, plan, task, fault, first + offset + culprit)
            offset += count

        for metric in range(tape.metric_count):
            words = fleet.states + (first * simulator.state_size + plan.metric_words[metric])
            taped = tape.metrics + (row * tape.metric_count + metric)
            for offset in range(active):
                taped[offset * tape.metric_count] = words[offset * simulator.state_size]

        retired = 0
        for column in range(0, active, LANES):
            notable = _tally(fleet, plan, tape, first + column, row + column, active - column)
            while notable:
                offset = column + lowest_bit(notable)
                instance, notable = first + offset, notable & (notable - 1)
                if not is_finite(fleet.returns[instance]):
                    return _fail(groups, plan, task, BAD_REWARD, instance)
                if fleet.lengths[instance] > plan.step_cap:
                    return _fail(groups, plan, task, ENDLESS_EPISODE, instance)
                _log_ending(endings, ending, fleet, instance, row + offset, model.inputs)
                ending += 1
                groups.ending[group] = ending

                if plan.num_envs:
                    fleet.episodes[instance] += plan.stride
                else:
                    if claimed == claimed_stop:
                        claimed = fetch_add(plan.next_episode, plan.claim_size)
                        claimed_stop = claimed + plan.claim_size
                    fleet.episodes[instance] = claimed
                    claimed += 1
                if not plan.num_envs and fleet.episodes[instance] >= plan.episodes:
                    retired += 1
                    continue
                _seed_episode(fleet, plan, instance)
                _forget(model, instance, 1)
                block = _block(simulator, fleet, tape, model, head, instance, 1, row + offset)
                _announce(plan, task, fleet, instance)
                fault, _ = _simulate(simulator.reset, block, *expected)
                if fault:
                    return _fail(groups, plan, task, fault, instance)

        if plan.keep_steps:
            row += plan.num_envs if plan.num_envs else active
        instance = first + active
        while retired:  # keep the running instances together, so that no lane idles
            instance -= 1
            if fleet.episodes[instance] >= plan.episodes:
                retired, active = retired - 1, active - 1
                _move_instance(fleet, model, head, instance, first + active)
                # States are swapped, not copied, as they may be handles to live objects.
                here = fleet.states + instance * simulator.state_size
                there = fleet.states + (first + active) * simulator.state_size
                for word in range(simulator.state_size):
                    here[word], there[word] = there[word], here[word]

    groups.active[group], groups.row[group] = active, row
    groups.claimed[group], groups.claimed_stop[group] = claimed, claimed_stop
    return 0


def regroup(
    task: Task,
    model: Network,
    head: AnyHead,
    packed: Tape,
    starts: Pointer,
    stops: Pointer,
    offsets: Pointer,
    out: Tape,
) -> int:
    """Lay one group's packed steps end to end: episode e starts at row `offsets[e]` of `out`.

    Episodes whose offset is negative are left out. The flags in `out` must start as false.
    """
    for row in range(starts[task.number], stops[task.number]):
        if offsets[packed.episodes[row]] < 0:
            continue
        at = offsets[packed.episodes[row]] + packed.times[row]
        source = from_row(packed.decisions, row, model, head)
        target = from_row(out.decisions, at, model, head)
        for stream in (target.observations, out.log_probs + at):
            prefetch(stream + 32)
        prefetch(target.actions + 32)
        prefetch(out.rewards + (at + 16))
        copy_short(target.observations, source.observations, model.inputs)
        copy_short(target.actions, source.actions, head.size)
        if source.mask_size:
            copy(target.masks, source.masks, source.mask_size)
        metrics = packed.metric_count
        copy_short(out.metrics + at * metrics, packed.metrics + row * metrics, metrics)
        out.log_probs[at], out.rewards[at] = packed.log_probs[row], packed.rewards[row]
        if packed.terminated[row] | packed.truncated[row]:
            out.terminated[at], out.truncated[at] = packed.terminated[row], packed.truncated[row]
    return 0
