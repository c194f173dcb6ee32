"""A trained policy as a torch module."""

import numpy as np

from fastpg.policies.base import Policy
from fastpg.policies.law import FunctionPolicy
from fastpg.runtime.arrays import Array
from fastpg.runtime.extras import needing

with needing("torch"):
    import torch
    from torch import nn


def to_module(policy: Policy) -> nn.Sequential:
    """An `nn.Sequential` of stock layers, so it saves and loads without fastpg.

    Parameters
    ----------
    policy : Policy
        Any but a `FunctionPolicy`.

    Returns
    -------
    torch.nn.Sequential
        It maps flat observations, or state numbers, to shape (..., outputs), with the normalisation
        included and frozen. For each part of the action in turn, the outputs are a logit per option
        of a choice, the log-odds of each switch, or the unclipped means of amounts. If there are
        amounts, their `std`, `low` and `high` are attributes.
    """
    if isinstance(policy, FunctionPolicy):
        raise ValueError("a FunctionPolicy is your own code, not a network")
    model, inputs, layers = policy.model, policy.standardizer, []
    matrices = model.matrices(inputs.standard_params(policy.params))
    if model.table:
        if (first := int(policy.observation_format.low)) < 0:
            raise ValueError("torch's embeddings cannot look up negative states")
        table = _tensor(np.pad(matrices[0], ((first, 0), (0, 0))))
        layers.append(nn.Embedding.from_pretrained(table, freeze=False))
    elif inputs.seen.count:
        # Shifting and scaling in one layer would lose the digits of a large offset.
        for scale, bias in (
            (np.ones(model.inputs), -inputs.shift),
            (inputs.scale, 0 * inputs.shift),
        ):
            layers.append(_linear(np.vstack([np.diag(scale), bias])).requires_grad_(False))
        layers.append(nn.Hardtanh(-inputs.limit, inputs.limit))
    for index, matrix in list(enumerate(matrices))[model.table :]:
        layers += [nn.Tanh() if model.activation == "tanh" else nn.ReLU()] * (index > 0)
        layers.append(_linear(matrix))

    module = nn.Sequential(*layers)
    for name, vector in policy.distribution.constants(policy.own_params(policy.params)).items():
        module.register_buffer(name, _tensor(vector))
    return module


def _tensor(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def _linear(matrix: Array) -> nn.Linear:
    layer = nn.Linear(len(matrix) - 1, matrix.shape[1], device="meta")  # draws no random numbers
    layer.weight, layer.bias = (
        nn.Parameter(_tensor(matrix[:-1].T)),
        nn.Parameter(_tensor(matrix[-1])),
    )
    return layer
