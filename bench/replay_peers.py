"""SAC and DroQ from sbx-rl, run episode by episode."""

from nonlinear_tasks import run

SETTINGS = {
    "SAC": {},
    "DroQ": {
        "gradient_steps": 20,
        "policy_delay": 10,
        "learning_rate": 1e-3,
        "policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True},
    },
}


def run_peer(name, task, seed, limit):
    from sbx import SAC
    from stable_baselines3.common.monitor import Monitor

    env = Monitor(task.make())
    model = SAC("MlpPolicy", env, seed=seed, **SETTINGS[name])

    def learn(episodes):
        while len(env.get_episode_lengths()) < episodes:
            model.learn(1, reset_num_timesteps=False)

    return run(task, learn, lambda seen: model.predict(seen, deterministic=True)[0], limit)
