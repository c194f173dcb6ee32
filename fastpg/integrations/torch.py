"""A trained policy as a torch module."""

from typing import Any

import numpy as np

from fastpg.policies.base import Gaussians, Policy
from fastpg.policies.law import FunctionPolicy
from fastpg.runtime.arrays import Array
from fastpg.runtime.extras import needing

with needing("torch"):
    import torch
    from torch import nn


def to_module(policy: Policy) -> Any:
    """An `nn.Sequential` of stock layers, so it saves and loads without fastpg.

    It maps flat observations, or state numbers, to the logits or the unclipped means, with the
    normalisation included and frozen. A Gaussian's `std`, `low` and `high` are attributes.
    """
    if isinstance(policy, FunctionPolicy):
        raise ValueError("a FunctionPolicy is your own code, not a network")
    model, layers = policy.model, []
    matrices = model.matrices(policy.params)
    if model.table:
        if (first := int(policy.observation_format.low)) < 0:
            raise ValueError("torch's embeddings cannot look up negative states")
        table = _tensor(np.pad(matrices[0], ((first, 0), (0, 0))))
        layers.append(nn.Embedding.from_pretrained(table, freeze=False))
    elif model.shift.any() or (model.scale != 1).any():
        # Shifting and scaling in one layer would lose the digits of a large offset.
        for scale, bias in ((np.ones(model.inputs), -model.shift), (model.scale, 0 * model.shift)):
            layers.append(_linear(np.vstack([np.diag(scale), bias])).requires_grad_(False))
        layers.append(nn.Hardtanh(-model.limit, model.limit))
    for index, matrix in list(enumerate(matrices))[model.table :]:
        layers += [nn.Tanh() if model.activation == "tanh" else nn.ReLU()] * (index > 0)
        layers.append(_linear(matrix))

    module, actions = nn.Sequential(*layers), policy.action_format
    if isinstance(policy, Gaussians):
        for name, array in (("std", policy.std), ("low", actions.low), ("high", actions.high)):
            module.register_buffer(name, _tensor(array))
    return module


def _tensor(array: Array) -> Any:
    return torch.from_numpy(np.array(array, np.float32, order="C"))


def _linear(matrix: Array) -> Any:
    layer = nn.Linear(len(matrix) - 1, matrix.shape[1], device="meta")  # draws no random numbers
    layer.weight, layer.bias = (
        nn.Parameter(_tensor(matrix[:-1].T)),
        nn.Parameter(_tensor(matrix[-1])),
    )
    return layer
