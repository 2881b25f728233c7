"""Faster implementations of the plain layers, substituted from outside so that the networks stay plain torch.

Outside `use_fast_kernels`, a network runs only standard operators, and so it can be exported, compiled or profiled.
Each kernel gives its layer's result within float32 rounding, and calls the plain method for inputs that it does not
support.
"""

import importlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hdrbench.zoo.hdrformer import LASwinBlock
from hdrbench.zoo.kernels import attention, dense, excitation, lite_single, operators, winograd
from hdrbench.zoo.layers.blocks import DeformableConv, DenseBlock, Mlp
from hdrbench.zoo.layers.strips import use_strips
from hdrbench.zoo.layers.window_attention import WindowBlock
from hdrbench.zoo.lite_single import LiteSingle
from hdrbench.zoo.network import is_on_cpu

CPU_STRIP_PIXEL_COUNT = 8192  # keeps wide tensors in the cache
GPU_STRIP_PIXEL_COUNT = 2**18  # only bounds the memory


class Kernel(NamedTuple):
    """`function(module, ...)` replaces the method `method_name` of `module_type`.

    `loop_module` names the module of the package `loops` that holds the Numba loops which `function` calls, if any.
    """

    module_type: type[nn.Module]
    method_name: str
    function: Callable[..., Tensor]
    loop_module: str = ""

    def matches(self, module: nn.Module) -> bool:
        """Return whether `module` has the method that this kernel implements, and not an override of it."""
        if not isinstance(module, self.module_type):
            return False
        return getattr(type(module), self.method_name) is getattr(self.module_type, self.method_name)


KERNELS = (
    Kernel(nn.Conv2d, "forward", operators.apply_conv),
    Kernel(nn.Linear, "forward", operators.apply_linear),
    Kernel(nn.LayerNorm, "forward", operators.apply_layer_norm, "transformer"),
    Kernel(Mlp, "forward", operators.apply_mlp, "transformer"),
    Kernel(DeformableConv, "forward", operators.apply_deformable_conv, "deformable"),
    Kernel(DenseBlock, "apply_dense_layers", dense.apply_dense_layers),
    Kernel(WindowBlock, "apply_attention", attention.apply_attention, "transformer"),
    Kernel(LASwinBlock, "apply_feed_forward", excitation.apply_excited_feed_forward, "transformer"),
    Kernel(LiteSingle, "render_with_tables", lite_single.render_with_tables, "lite_single"),
)


@contextmanager
def use_fast_kernels(network: nn.Module) -> Iterator[None]:
    """Run the layers of `network` with their fast kernels within the context, for inference or for training.

    Enter it after the gradient mode has been set. Do not copy or pickle `network` inside it.
    """
    if not getattr(network, "supports_fast_kernels", True):
        yield
        return
    with ExitStack() as stack:
        for module, kernel in _find_kernels(network):
            if kernel.method_name not in vars(module):  # an outer context may have replaced it already
                vars(module)[kernel.method_name] = partial(kernel.function, module)
                stack.callback(vars(module).pop, kernel.method_name, None)
        if not torch.is_grad_enabled():
            stack.enter_context(use_strips(CPU_STRIP_PIXEL_COUNT if is_on_cpu(network) else GPU_STRIP_PIXEL_COUNT))
        yield


def load_compiled_kernels(network: nn.Module) -> None:
    """Compile the Numba loops that `network` uses on a CPU, or read them from Numba's cache, ahead of inference."""
    loop_modules = {kernel.loop_module for _, kernel in _find_kernels(network) if kernel.loop_module}
    if any(isinstance(module, nn.Conv2d) and winograd.supports_layer(module) for module in network.modules()):
        loop_modules.add("winograd")
    for loop_module in loop_modules:
        importlib.import_module(f"{__name__}.loops.{loop_module}")


def _find_kernels(network: nn.Module) -> list[tuple[nn.Module, Kernel]]:
    return [(module, kernel) for module in network.modules() for kernel in KERNELS if kernel.matches(module)]
