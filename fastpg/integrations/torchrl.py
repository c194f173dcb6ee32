"""TorchRL's value estimators on fastpg's kernels.

Whatever the kernels cannot serve goes to the parent class, so the result is always TorchRL's.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastpg.estimators.returns import gae, lambda_returns, vtrace
from fastpg.runtime.extras import needing

with needing("torchrl"):
    import torch
    from tensordict import TensorDictBase
    from tensordict.nn import set_skip_existing
    from torchrl.objectives import hold_out_net
    from torchrl.objectives.value import advantages as stock

_UNSERVED_OPTIONS = ("differentiable", "shifted", "group_key", "auto_reset_env", "average_rewards")
_SCALARS = ("gamma", "lmbda", "rho_thresh", "c_thresh")


def _arguments(module: Any, data: Any, time_dim: Any = None, **others: Any) -> Any:
    """The rewards and the estimators' keywords, or None if this call is for the parent."""
    options, keys = vars(module), module.tensor_keys
    if (
        torch.compiler.is_compiling()
        or not isinstance(data, TensorDictBase)
        or not data.batch_dims
        or any(value is not None for value in others.values())
        or any(options.get(name) for name in (*_UNSERVED_OPTIONS, "_recurrent_state_keys"))
        or any(buffer.ndim for name, buffer in module._buffers.items() if name in _SCALARS)
        or getattr(keys, "valid", None) is not None
        or data.get("shifted_valid", None) is not None
    ):
        return None
    following = data.get("next")
    rewards, done = following.get(keys.reward), following.get(keys.done)
    if (
        not rewards.is_cpu
        or rewards.dtype not in (torch.float32, torch.float64)
        or done.shape != rewards.shape
    ):
        return None
    gamma, skipped = module.gamma, data.get(keys.steps_to_next_obs, None)
    return rewards, {
        "gamma": float(gamma) if skipped is None else gamma ** skipped.view_as(rewards),
        "terminated": following.get(keys.terminated, done),
        "truncated": done,
        "axis": module._get_time_dim(time_dim, data),
    }


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    skipping = module.skip_existing
    with (
        torch.no_grad(),
        contextlib.nullcontext() if skipping is None else set_skip_existing(skipping),
    ):
        yield


def _values(module: Any, data: Any) -> tuple[Any, Any]:
    key = module.tensor_keys.value
    if module.value_network is None:
        return data.get(key), data.get(("next", key))
    with _evaluating(module), hold_out_net(module.value_network):
        values, next_values, _ = module._call_value_nets(
            data=data,
            params=None,
            next_params=None,
            single_call=False,
            value_key=key,
            detach_next=True,
            vmap_randomness=module.vmap_randomness,
        )
    return values, next_values


def _chained(values: Any, next_values: Any, keywords: dict[str, Any]) -> bool:
    """Whether each next value is the next step's value, since TorchRL's V-trace mixes the two."""
    now, reached, done = (
        np.moveaxis(tensor.numpy(force=True), keywords["axis"], 0)
        for tensor in (values, next_values, keywords["truncated"])
    )
    gaps = np.abs(now[1:] - reached[:-1]) * ~done[:-1]
    return bool(gaps.max(initial=0) <= 1e-6 * np.abs(now).max(initial=0))


def _store(module: Any, data: Any, advantages: Any, targets: Any, least_std: float | None) -> Any:
    if least_std is not None:
        advantages = (advantages - advantages.mean()) / advantages.std().clamp_min(least_std)
    data.set(module.tensor_keys.advantage, advantages)
    return data.set(module.tensor_keys.value_target, targets)


class GAE(stock.GAE):  # type: ignore[misc]
    def forward(self, *data: Any, **options: Any) -> Any:
        estimates = self._estimate(*data, **options) if len(data) == 1 else None
        if estimates is None:
            return super().forward(*data, **options)
        return _store(self, data[0], estimates[0], estimates[1], 1e-4 if self.average_gae else None)

    def value_estimate(self, tensordict: Any, *params: Any, **options: Any) -> Any:
        wants_gradient = torch.is_grad_enabled() and tensordict.requires_grad
        estimates = None if params or wants_gradient else self._estimate(tensordict, **options)
        return (
            super().value_estimate(tensordict, *params, **options)
            if estimates is None
            else estimates[1]
        )

    def _estimate(self, data: Any, **options: Any) -> Any:
        if not (arguments := _arguments(self, data, **options)):
            return None
        (rewards, keywords), (values, next_values) = arguments, _values(self, data)
        if values is None or next_values is None:
            return None
        advantages = gae(
            rewards, values, lam=float(self.lmbda), next_values=next_values, **keywords
        )
        return advantages, advantages + values.detach()


class TDLambdaEstimator(stock.TDLambdaEstimator):  # type: ignore[misc]
    def forward(self, *data: Any, **options: Any) -> Any:
        arguments = _arguments(self, *data, **options) if len(data) == 1 else None
        values, next_values = _values(self, data[0]) if arguments else (None, None)
        if not arguments or values is None or next_values is None:
            return super().forward(*data, **options)
        targets = self._targets(arguments[0], arguments[1], next_values)
        return _store(self, data[0], targets - values.detach(), targets, None)

    def value_estimate(
        self,
        tensordict: Any,
        target_params: Any = None,
        next_value: Any = None,
        time_dim: Any = None,
        **options: Any,
    ) -> Any:
        if arguments := _arguments(self, tensordict, time_dim):
            if next_value is None:
                next_value = self._next_value(tensordict, target_params, kwargs=options)
            if not (
                torch.is_grad_enabled() and (next_value.requires_grad or arguments[0].requires_grad)
            ):
                return self._targets(arguments[0], arguments[1], next_value)
        return super().value_estimate(tensordict, target_params, next_value, time_dim, **options)

    def _targets(self, rewards: Any, keywords: dict[str, Any], next_values: Any) -> Any:
        # TorchRL mixes in only next values, so a state's value is the previous step's next value.
        reached = np.where(keywords["truncated"].numpy(), 0, next_values.numpy(force=True))
        values = np.roll(reached, 1, keywords["axis"])
        return lambda_returns(
            rewards, values, lam=float(self.lmbda), next_values=next_values, **keywords
        )


class VTrace(stock.VTrace):  # type: ignore[misc]
    def forward(self, *data: Any, **options: Any) -> Any:
        arguments = _arguments(self, *data, **options) if len(data) == 1 else None
        key = self.tensor_keys.sample_log_prob
        if not arguments or not isinstance(behavior := data[0].get(key), torch.Tensor):
            return super().forward(*data, **options)
        (rewards, keywords), (values, next_values) = arguments, _values(self, data[0])
        if not _chained(values, next_values, keywords):
            return super().forward(*data, **options)
        with _evaluating(self):
            target = stock._call_actor_net(self.actor_network, data[0], None, key)
        log_ratios, limit = (
            target.view_as(values) - behavior.view_as(values),
            float(self.rho_thresh),
        )
        limits: Any = {"rho_max": limit, "pg_rho_max": limit, "c_max": float(self.c_thresh)}
        targets, advantages = vtrace(
            rewards, values, log_ratios, next_values=next_values, **limits, **keywords
        )
        return _store(self, data[0], advantages, targets, 1e-5 if self.average_adv else None)
