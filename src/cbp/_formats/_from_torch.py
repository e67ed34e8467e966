"""Conversion of a PyTorch module to a model."""

import importlib
import sys
from collections.abc import Iterator
from typing import Any

from cbp._formats._layer_folding import Function, Linear, Shift, Step, expand_batch_norm, fold_steps
from cbp._formats._record import ModelRecord
from cbp._util._arrays import Array

__all__ = ["convert_module"]

# For each class in torch.nn: cbp's name, and the supported values of each of its attributes.
_FUNCTIONS: dict[str, tuple[str, dict[str, tuple[object, ...]]]] = {
    "Sigmoid": ("sigmoid", {}),
    "Tanh": ("tanh", {}),
    "ReLU": ("relu", {}),
    "LeakyReLU": ("leaky_relu", {"negative_slope": (0.01,)}),
    "ELU": ("elu", {"alpha": (1,)}),
    "Softplus": ("softplus", {"beta": (1,), "threshold": (20,)}),
    "GELU": ("gelu", {"approximate": ("none",)}),
    "SiLU": ("silu", {}),
    "Softmax": ("softmax", {"dim": (1, -1, None)}),
}
# The classes that are the identity in evaluation mode.
_IDENTITIES = ("Identity", "Dropout", "Dropout1d", "AlphaDropout", "FeatureAlphaDropout")
_CLASS_NAMES = ("Sequential", "Linear", "BatchNorm1d", "Flatten", *_FUNCTIONS, *_IDENTITIES)
# Overriding any of these changes what calling a module computes.
_CALL_METHODS = ("forward", "__call__", "_call_impl", "_wrapped_call_impl", "__iter__")


def convert_module(module: object) -> ModelRecord:
    torch = sys.modules.get("torch")  # no module can exist before torch is imported
    if torch is None or not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Sequential, not {type(module).__name__}")
    registry = importlib.import_module("torch.nn.modules.module")
    if registry._global_forward_hooks or registry._global_forward_pre_hooks:
        raise ValueError("a global forward hook is registered, which may change any layer's output")
    steps: list[Step] = []
    for source, class_name, layer in _iterate_layers(torch, module, ""):
        if class_name == "Flatten":
            _check_attributes(source, layer, {"start_dim": (1,), "end_dim": (-1,)})
            if steps:
                raise ValueError(f"{source} is supported only before all other layers")
        elif class_name not in _IDENTITIES:
            steps += _convert_layer(torch, source, class_name, layer)
    return fold_steps(steps)


def _iterate_layers(torch: Any, module: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """Yield each layer's description, the name of its class in torch.nn, and the layer."""
    source = f"{f'layer {path}' if path else 'the module'} ({type(module).__name__})"
    class_name = _identify_class(torch, source, module)
    if module._forward_hooks or module._forward_pre_hooks:
        raise ValueError(f"{source} has a forward hook, which may change its output")
    if class_name != "Sequential":
        yield source, class_name, module
        return
    # named_children() would omit a layer's second occurrence.
    for name, child in module._modules.items():
        yield from _iterate_layers(torch, child, f"{path}.{name}" if path else name)


def _identify_class(torch: Any, source: str, module: Any) -> str:
    for class_name in _CLASS_NAMES:
        if not isinstance(module, base := getattr(torch.nn, class_name)):
            continue
        for method in _CALL_METHODS:
            is_inherited = getattr(type(module), method, None) is getattr(base, method, None)
            if not is_inherited or method in vars(module):
                raise TypeError(f"{source} overrides {class_name}.{method}")
        return class_name
    raise TypeError(f"{source} is not supported: from_torch takes {', '.join(_CLASS_NAMES)}")


def _check_attributes(source: str, layer: Any, supported: dict[str, tuple[object, ...]]) -> None:
    for name, values in supported.items():
        if (value := getattr(layer, name)) not in values:
            raise ValueError(f"{source} has {name}={value!r}, but cbp supports only {values[0]!r}")


def _convert_layer(torch: Any, source: str, class_name: str, layer: Any) -> list[Step]:
    def read_tensor(tensor: Any) -> Array:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if not is_plain or tensor.is_meta or tensor.layout != torch.strided:
            raise TypeError(f"{source} has a parameter that is not a dense tensor with data")
        if tensor.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"{source} is {tensor.dtype}, not float32 or float64: call float()")
        array: Array = tensor.numpy(force=True)
        return array

    if class_name in _FUNCTIONS:
        name, supported = _FUNCTIONS[class_name]
        _check_attributes(source, layer, supported)
        return [Function(source, name)]
    # In training mode, reading a parametrized weight can update it, as spectral_norm does.
    if hasattr(layer, "parametrizations") and layer.parametrizations.training:
        raise ValueError(f"{source} is parametrized and in training mode: call eval()")
    if class_name == "Linear":
        biases = [] if layer.bias is None else [Shift(source, read_tensor(layer.bias))]
        return [Linear(source, read_tensor(layer.weight)), *biases]
    if layer.running_mean is None or layer.running_var is None:
        raise ValueError(f"{source} has no running statistics, so its output depends on the batch")
    return expand_batch_norm(
        source,
        read_tensor(layer.running_mean),
        read_tensor(layer.running_var),
        layer.eps,
        1.0 if layer.weight is None else read_tensor(layer.weight),
        0.0 if layer.bias is None else read_tensor(layer.bias),
    )
