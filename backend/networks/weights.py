"""Strict loading of published tensors into a network that was built without storage."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def assign(network: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Give `network` these tensors, uncopied where it names them alike. Raises ValueError unless all of them fit."""
    wanted = network.state_dict()
    sources = getattr(network, "sources", None) or {name: [name] for name in wanted}
    expected = {source for group in sources.values() for source in group}
    if missing := sorted(expected - set(tensors)):
        raise ValueError(f"lacks the tensor {missing[0]}")
    if extra := sorted(set(tensors) - expected):
        raise ValueError(f"has an unexpected tensor, {extra[0][:100]}")

    state = {}
    for name, group in sources.items():
        transposed = name in getattr(network, "TRANSPOSED", ())
        rows, *rest = reversed(wanted[name].shape) if transposed else wanted[name].shape
        for source in group:
            found, shape = tensors[source], [rows // len(group), *rest]
            if list(found.shape) != shape or not found.is_floating_point():
                raise ValueError(f"has {source} as {found.dtype} {list(found.shape)}, where its config needs {shape}")
        tensor = torch.cat([tensors[source] for source in group]) if len(group) > 1 else tensors[group[0]]
        state[name] = tensor.T if transposed else tensor
    network.load_state_dict(state, assign=True)
