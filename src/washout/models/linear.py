"""Faster ways to compute the model's own linear layers. The results differ only by rounding."""

import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor
from torch.nn import Identity, Linear
from torch.nn.functional import linear

_PACKING_PAYS_FROM_TOKENS = 6
_MOST_PACKED_WEIGHTS = 2 * 10**9


def fuse_adapters(base: Any) -> None:
    """peft writes the adapter's output, scales it and adds it, in three passes over memory. One will do."""
    for module in base.modules():
        if type(module) is LoraLinear and "forward" not in vars(module):
            module.forward = types.MethodType(_fused_forward, module)


@contextmanager
def packed_for_decoding(base: Any, rows: int, tokens: int) -> Iterator[None]:
    """Inside, each linear layer is one product with a copy of its weights that has the adapter merged
    in and is laid out for oneDNN. With few rows, a CPU otherwise spends most of its time laying the same
    weights out again for every token. The model's own weights are not touched."""
    replaced: dict[Any, Any] = {}
    try:
        for module, weight, bias in _mergeable(base) if _packing_pays(base, tokens) else ():
            replaced[module] = vars(module).get("forward")
            module.forward = _packed_forward(torch.ops.mkldnn._reorder_linear_weight(weight, rows), bias)
        yield
    finally:
        for module, forward in replaced.items():
            del module.forward
            if forward is not None:
                module.forward = forward


def _plain_adapter(module: Any) -> tuple[Tensor, Tensor, float] | None:
    """A, B and the scale, where the layer is exactly W·x + scale·B·A·x in one precision."""
    names = module.active_adapters
    if len(names) != 1 or module.disable_adapters or module.merged or module.lora_variant:
        return None
    name, layer = names[0], module.base_layer
    if (
        name not in module.lora_A
        or type(layer) is not Linear
        or type(module.lora_dropout[name]) is not Identity
    ):
        return None
    down, up = module.lora_A[name], module.lora_B[name]
    if (
        up.bias is not None
        or type(layer.weight) is not torch.nn.Parameter
        or down.weight.dtype != layer.weight.dtype
    ):
        return None
    return down.weight, up.weight, module.scaling[name]


def _fused_forward(self: Any, inputs: Tensor, *args: Any, **kwargs: Any) -> Any:
    adapter = (
        None if args or kwargs or torch.is_autocast_enabled(inputs.device.type) else _plain_adapter(self)
    )
    if adapter is None:
        return LoraLinear.forward(self, inputs, *args, **kwargs)
    down, up, scale = adapter
    flat = inputs.flatten(0, -2)
    output = self.base_layer(flat).addmm_(linear(flat, down) * scale, up.T)
    return output.view(*inputs.shape[:-1], -1)


def _packing_pays(base: Any, tokens: int) -> bool:
    return bool(
        base.device.type == "cpu"
        and base.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and tokens >= _PACKING_PAYS_FROM_TOKENS
        and base.num_parameters() <= _MOST_PACKED_WEIGHTS
    )


def _mergeable(module: Any) -> Iterator[tuple[Any, Tensor, Tensor | None]]:
    if type(module) is Linear:
        yield module, module.weight, module.bias
    elif type(module) is LoraLinear and (adapter := _plain_adapter(module)):
        down, up, scale = adapter
        yield module, module.base_layer.weight.addmm(up, down, alpha=scale), module.base_layer.bias
    else:
        for child in module.children():
            yield from _mergeable(child)


def _packed_forward(weight: Tensor, bias: Tensor | None) -> Any:
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda inputs: product(inputs, weight, bias, "none", [], "")
