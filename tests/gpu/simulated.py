"""A device named `sim` that computes on the CPU, and is as strict as a GPU about where tensors are.

It refuses an operation that mixes host and device tensors, and notes each point at which the host would
have to wait for a GPU. It cannot be removed from a process, so only `pytest --device sim` installs it.
"""

import contextlib
import functools
from unittest import mock

import torch
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
# These read values back, to give a number or to find the shape of their result.
READING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal, aten.bincount}
FACTORIES = ("empty.memory_format", "empty_strided", "arange", "arange.start", "arange.start_step", "eye")

waits = []
_pinned = {}


class OnDevice(torch.Tensor):
    @staticmethod
    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        with torch.inference_mode(values.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device="sim:0", **layout)
        tensor.host = values
        return tensor

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, operation, _types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def record_stream(self, _stream):
        pass

    def __repr__(self):
        return f"OnDevice({self.host})"


def _run(operation, *args, **kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    on_host = [each for each in tensors if not isinstance(each, OnDevice)]
    leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    if operation.overloadpacket in (aten.copy_, aten._to_copy, aten.to):
        non_blocking = kwargs.get("non_blocking") or any(each is True for each in args[2:4])
        if (on_host or leaves) and not (
            non_blocking and (leaves or args[0] is on_host[0] or _is_pinned(on_host[0]))
        ):
            waits.append(f"{operation} of {tuple(args[0].shape)}")
    elif any(each.ndim for each in on_host):
        raise RuntimeError(f"{operation} was given tensors on two devices, sim and cpu")
    if operation.overloadpacket in READING:
        waits.append(str(operation))

    def unwrapped(value):
        return (
            value.host
            if isinstance(value, OnDevice)
            else torch.device("cpu")
            if isinstance(value, torch.device)
            else value
        )

    given = {id(unwrapped(each)): each for each in tensors} if operation._schema.is_mutable else {}

    def wrapped(value):
        if id(value) in given:
            return given[id(value)]
        return OnDevice(value) if isinstance(value, torch.Tensor) and not leaves else value

    return tree_map(wrapped, operation(*tree_map(unwrapped, args), **tree_map(unwrapped, kwargs)))


def _pin(tensor):
    _pinned[tensor.untyped_storage().data_ptr()] = tensor  # Held, so that nothing else gets its address.
    return tensor


def _is_pinned(tensor):
    return tensor.untyped_storage().data_ptr() in _pinned


def _empty(*size, pin_memory=False, real=torch.empty, **options):
    return _pin(real(*size, **options)) if pin_memory else real(*size, **options)


def _lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    """Torch expects this kernel of any device, and has none for the CPU."""
    enter, forget, candidate, leave = (from_input + from_hidden + input_bias + hidden_bias).chunk(4, dim=1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * candidate.tanh()
    return leave.sigmoid() * cell.tanh(), cell, cell.detach()


@functools.cache
def install():
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("sim")
    library = torch.library.Library("aten", "IMPL")
    for name in FACTORIES:
        packet, _, overload = name.partition(".")
        operation = getattr(getattr(aten, packet), overload or "default")
        library.impl(name, functools.partial(_run, operation), "PrivateUse1")
    library.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    torch.Tensor.pin_memory, torch.empty = lambda tensor: _pin(tensor.clone()), _empty
    for name in ("set_device", "Stream", "Event", "current_stream"):
        setattr(torch.sim, name, lambda *_, **__: mock.Mock())
    torch.sim.get_amp_supported_dtype = lambda: [torch.float16]
    torch.sim.stream = torch.sim.device = lambda _: contextlib.nullcontext()

    from kinesic import machine

    real = machine.devices
    machine.devices = lambda request: ["sim:0"] if request.startswith("sim") else real(request)
    return library
