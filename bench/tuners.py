"""fastpg and its rivals, each tuning a task by trials of one fresh episode.

Each takes a task, a seed and budgets. It returns the parameters that it recommends at each budget,
and the return of every trial.
"""

import functools

import numpy as np

import fastpg


def importance_sampling(task, policy, seed, budgets):
    agent, recommended = fastpg.ImportanceSamplingPG(task.env, policy, seed=seed), []
    for budget in budgets:
        agent.learn(episodes=budget - agent.episodes)
        recommended.append(policy.params.copy())
    return recommended, agent.trials.returns


class Plant:
    """Runs parameters without noise, as firmware would."""

    def __init__(self, task, policy, seed):
        self._policy, self._collector = policy, fastpg.Collector(task.env, seed=seed)
        self.returns = []

    def __call__(self, params):
        self._policy.params = params
        self.returns.extend(self._collector.returns(self._policy, 1, deterministic=True))
        return self.returns[-1]


def rewards_only(task, policy, seed, budgets):
    tuner, plant = (
        fastpg.Tuner(task.start, bounds=task.bounds, seed=seed),
        Plant(task, policy, seed),
    )
    recommended = []
    for budget in budgets:
        while len(tuner) < budget:
            tuner.tell(trial := tuner.ask(), plant(trial))
        recommended.append(tuner.best)
    return recommended, tuner.returns


def cma_es(task, policy, seed, budgets):
    """From the start, with a first step of a fifth of each range. It recommends its mean."""
    import cma

    (low, high), plant, recommended = np.transpose(task.bounds), Plant(task, policy, seed), []
    options = {"bounds": [0, 1], "seed": seed, "verbose": -9, "verb_log": 0}
    search = cma.CMAEvolutionStrategy((task.start - low) / (high - low), 0.2, options)
    for budget in budgets:
        while len(plant.returns) < budget:  # it may finish its generation
            points = search.ask()
            search.tell(points, [-plant(low + point * (high - low)) for point in points])
        recommended.append(low + search.result.xfavorite * (high - low))
    return recommended, np.array(plant.returns[:budget])


def _optuna(sampler, task, policy, seed, budgets):
    """At its defaults, with the start as its first trial. It recommends its best trial."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    plant, names = Plant(task, policy, seed), [f"p{index}" for index in range(len(task.start))]
    sampler = getattr(optuna.samplers, sampler)(seed=seed)
    study, recommended = optuna.create_study(direction="maximize", sampler=sampler), []
    study.enqueue_trial(dict(zip(names, map(float, task.start), strict=True)))

    def objective(trial):
        ranges = zip(names, task.bounds, strict=True)
        return plant([trial.suggest_float(name, *limits) for name, limits in ranges])

    for budget in budgets:
        study.optimize(objective, n_trials=budget - len(plant.returns))
        recommended.append([study.best_params[name] for name in names])
    return recommended, np.array(plant.returns)


RIVALS = {
    "CMA-ES": cma_es,
    "Optuna TPE": functools.partial(_optuna, "TPESampler"),
    "Optuna GP": functools.partial(_optuna, "GPSampler"),
}
