"""What fastpg calls the keywords that users know from Stable-Baselines3 and sb3-contrib."""

from collections.abc import Collection

_OPTIONS = {
    "activation_fn": "activation",
    "cg_damping": "damping",
    "cg_max_steps": "cg_iterations",
    "gae_lambda": "lam",
    "log_std_init": "std",
    "n_envs": "num_envs",
    "net_arch": "hidden",
    "norm_obs": "normalize_observations",
    "norm_reward": "normalize_rewards",
    "policy_kwargs": "hidden",
    "target_kl": "max_kl",
    "vf_coef": "critic_learning_rate",  # the critic is trained apart, so its loss has no weight
}
_ELSEWHERE = {
    "tensorboard_log": "learn(callback=TensorBoardLog(directory)), or --tensorboard",
    "total_timesteps": "learn(steps=...), or --steps",
    "verbose": "learn(progress=...)",
}


def our_spelling(name: str, options: Collection[str]) -> str | None:
    """What to use for `name` in a class that has these options, if it has anything for it."""
    name = name.lower().replace("-", "_")
    return _OPTIONS[name] if _OPTIONS.get(name) in options else _ELSEWHERE.get(name)
