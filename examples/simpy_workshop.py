"""fastpg inside a SimPy simulation that never ends: each job is routed to one of two machines.

The model keeps its own clock and processes. It asks for a decision when a job arrives, and tells
the outcome when the next one does.
"""

import numpy as np
import simpy
from gymnasium.spaces import Box, Discrete

import fastpg

MINUTES_A_JOB = (1.0, 8.0)  # on each machine
MINUTES_BETWEEN_JOBS = 2.0


def work(world, machine, minutes):
    with machine.request() as turn:
        yield turn
        yield world.timeout(minutes)


def dispatch(world, rng, choose, report):
    machines = [simpy.Resource(world) for _ in MINUTES_A_JOB]
    loads = [0, 0]
    while True:
        chosen = choose(loads)
        if loads[chosen] < 20:  # or else there is no room, and the job is turned away
            world.process(work(world, machines[chosen], rng.exponential(MINUTES_A_JOB[chosen])))
        yield world.timeout(rng.exponential(MINUTES_BETWEEN_JOBS))
        loads = [machine.count + len(machine.queue) for machine in machines]
        report(loads)


def simulate(choose, report, jobs, seed):
    world = simpy.Environment()
    world.process(dispatch(world, np.random.default_rng(seed), choose, report))
    world.run(until=jobs * MINUTES_BETWEEN_JOBS)


def jobs_in_the_shop(choose):
    seen = []
    simulate(choose, lambda loads: seen.append(sum(loads)), jobs=20_000, seed=1)
    return np.mean(seen)


agent = fastpg.PPO(fastpg.Spaces(Box(0, 20, (2,)), Discrete(2)), gamma=0.95, seed=0)
simulate(agent.ask, lambda loads: agent.tell_step(-sum(loads), loads, terminated=False), 60_000, 0)

learnt = jobs_in_the_shop(lambda loads: agent.policy.act(loads, deterministic=True))
shortest_queue = jobs_in_the_shop(np.argmin)
print(f"jobs in the shop: {learnt:.2f}, against {shortest_queue:.2f} by the shortest queue")
assert learnt < shortest_queue
