"""A graphics card for machines that have none.

Its tensors say that they are on the card, and compute on the CPU. Like a real one it refuses to mix
devices, refuses to talk to the host while a CUDA graph is recorded, and replays a graph without
running any Python of the caller's. It says nothing about speed, kernels, streams or memory.

Installing it changes torch for the rest of the process.
"""

from contextlib import contextmanager, nullcontext
from functools import cache
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from stablematerials.runtime import verdicts
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)

aten = torch.ops.aten
HOST = torch.device("cpu")
HALVES = (torch.float16, torch.bfloat16)
PRODUCTS = (aten.convolution, aten.convolution_backward, aten.addmm, aten.mm, aten.bmm)
COPIES = (aten._to_copy, aten.copy_)
LOOKUPS = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class CardTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values, card):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=card.device)
        tensor.stored = values
        tensor.card = card
        return tensor

    def __repr__(self):
        return f"CardTensor({self.stored!r})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        card = next(each.card for each in leaves((args, kwargs)) if isinstance(each, cls))
        return card.__torch_dispatch__(operation, types, args, kwargs)


class Card(TorchDispatchMode):
    """While it is entered, tensors can be made on the card and moved to it."""

    def __init__(self, device):
        super().__init__()
        self.device = torch.device(device)
        self.recording = None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = leaves((args, kwargs))
        if not any(map(self._is_mine, given)):
            return operation(*args, **kwargs)
        if _is_made_of_others(operation):
            with self:
                key = torch._C.DispatchKey.CompositeImplicitAutograd
                return operation._op_dk(key, *args, **kwargs)

        ends_on_card = self._check_devices(operation, args, kwargs, given)
        plain = mapped(CardTensor, lambda each: each.stored, (args, kwargs))
        plain_args, plain_kwargs = mapped(torch.device, lambda _: HOST, plain)
        result = _compute(operation, plain_args, plain_kwargs)
        if self.recording is not None and not operation.is_view:
            self.recording.append((operation, plain_args, plain_kwargs, result))
        if torch.Tag.inplace_view in operation.tags:
            return return_and_correct_aliasing(operation, args, kwargs, args[0])
        return self._wrapped(operation, result, given) if ends_on_card else result

    def _is_mine(self, value):
        is_my_device = isinstance(value, torch.device) and value.type == self.device.type
        return is_my_device or isinstance(value, CardTensor)

    def _check_devices(self, operation, args, kwargs, given):
        """Returns whether the result is on the card."""
        kind = operation.overloadpacket
        # A tensor without dimensions goes anywhere, as a number does.
        from_host = any(_is_on_host(each) and each.ndim for each in given)
        is_move = kind in COPIES or kind.__name__.endswith("_like")
        is_lookup = kind in LOOKUPS and self._is_mine(args[0])
        if from_host and not is_move and not is_lookup:
            raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
        ends_on_card = kind is not aten._local_scalar_dense
        if kwargs.get("device"):
            ends_on_card = self._is_mine(kwargs["device"])
        elif kind is aten.copy_:
            ends_on_card = self._is_mine(args[0])
        if self.recording is not None and (from_host or not ends_on_card):
            raise RuntimeError(f"{operation} is not permitted when a stream is capturing")
        return ends_on_card

    def _wrapped(self, operation, result, given):
        if operation._schema.is_mutable:
            changed = {id(each.stored): each for each in given if isinstance(each, CardTensor)}
            if id(result) in changed:
                return changed[id(result)]
        # A view belongs to inference mode only if its base does.
        mode = torch.inference_mode(given[0].is_inference()) if operation.is_view else nullcontext()
        with mode:
            return mapped(torch.Tensor, lambda each: CardTensor(each, self), result)


def leaves(value):
    """torch's `tree_leaves` and `tree_map_only` take several times as long as these."""
    if isinstance(value, dict):
        return leaves(list(value.values()))
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def mapped(kind, change, value):
    if isinstance(value, dict):
        return {name: mapped(kind, change, each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)([mapped(kind, change, each) for each in value])
    return change(value) if isinstance(value, kind) else value


def _is_on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, CardTensor)


@cache
def _is_made_of_others(operation):
    """Such as `to` and `linear`, which inference mode hands over whole."""
    if operation.overloadpacket is aten.batch_norm:  # Its own code would ask about cuDNN.
        return False
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    is_builtin = operation.namespace == "aten"
    return is_builtin and has_kernel(operation.name(), "CompositeImplicitAutograd")


def _compute(operation, args, kwargs):
    """Products in half precision accumulate in fp32, as on a card. A CPU's own are very slow."""
    if operation.overloadpacket not in PRODUCTS or args[0].dtype not in HALVES:
        return operation(*args, **kwargs)
    dtype = args[0].dtype
    if any(isinstance(each, torch.Tensor) and each.dtype != dtype for each in args):
        raise RuntimeError(f"The tensors of {operation} differ in precision")
    result = operation(*mapped(torch.Tensor, torch.Tensor.float, args), **kwargs)
    return mapped(torch.Tensor, lambda each: each.to(dtype), result)


class Graph:
    """It reads and writes the very tensors that it did when it was recorded."""

    def __init__(self, card):
        self.card = card
        self.steps = []

    @contextmanager
    def capture(self, pool=None, stream=None, capture_error_mode=None):
        self.card.recording = self.steps
        try:
            yield
        finally:
            self.card.recording = None

    def replay(self):
        with torch.inference_mode(), _disable_current_modes():
            for operation, args, kwargs, recorded in self.steps:
                fresh = _compute(operation, args, kwargs)
                for old, new in zip(leaves(recorded), leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor) and old is not new:
                        old.copy_(new)


def install_cuda():
    """An 8 GB NVIDIA card, for inference."""
    card = Card("cuda:0")
    _prepare_torch()
    torch._C._ensureCUDADeviceGuardSet()
    torch.backends.cudnn.enabled = False
    stream = SimpleNamespace(wait_stream=lambda other: None)
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_arch_list": ["sm_75"],
        "get_device_capability": (8, 6),
        "get_device_properties": SimpleNamespace(name="Pretended", total_memory=8 * 2**30),
        "mem_get_info": (7 * 2**30, 8 * 2**30),
        "memory_reserved": 0,
        "get_per_process_memory_fraction": 1.0,
        "set_per_process_memory_fraction": None,
        "Stream": stream,
        "current_stream": stream,
        **dict.fromkeys(["stream", "device"], nullcontext()),
        **dict.fromkeys(["_lazy_init", "empty_cache", "synchronize", "graph_pool_handle"]),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _answering(answer))
    torch.batch_norm_stats = _batch_norm_stats
    torch.Tensor.pin_memory = torch.Tensor.clone
    verdicts._cuda_driver = _answering("pretended")
    torch.cuda.CUDAGraph = lambda: Graph(card)
    torch.cuda.graph = Graph.capture
    return card


def install_trainable():
    """A card of no known make, since autograd would ask CUDA's driver for a context."""
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("card")
    _prepare_torch()
    # A weight changes its class as it moves, and must stay the object that its optimiser holds.
    torch.__future__.set_swap_module_params_on_conversion(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.card.get_amp_supported_dtype = _answering(list(HALVES))
    torch.card.set_device = _answering(None)
    torch.card.empty_cache = _answering(None)
    torch.accelerator.empty_cache = _answering(None)
    return Card("card:0")


def _prepare_torch():
    torch._C._set_only_lift_cpu_tensors(True)  # So that `torch.tensor(device=...)` is a move.
    F.scaled_dot_product_attention = _attention


def _attention(query, key, value, is_causal=False):
    """torch's own would ask the driver which kernel to use."""
    return aten._scaled_dot_product_flash_attention_for_cpu(query, key, value, 0.0, is_causal)[0]


def _batch_norm_stats(x, eps):
    """torch has it only for CUDA."""
    variance, mean = torch.var_mean(x.float(), (0, 2, 3), correction=0)
    return mean, (variance + eps).rsqrt()


def _answering(answer):
    return lambda *args, **kwargs: answer
