"""A pretend accelerator. Its tensors live in host memory, but follow a device's rules.

Mixing them with CPU tensors raises, and so does reading them as NumPy arrays. Each wait for the
device is counted under the function that waited.
"""

import sys
from collections import Counter
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique"}
INDEXING = {"__getitem__", "__setitem__", "index_put_"}  # these take indices from the host


class OnCard(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def _place(x, on_card):
    if isinstance(x, Tensor) and x.layout == torch.strided:
        x.__class__ = OnCard if on_card else Tensor
    elif isinstance(x, Tensor):
        x.on_card = on_card
    return x


def _is_on_card(x):
    return isinstance(x, OnCard) or getattr(x, "on_card", False)


class Card(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device, self.waits, self.downloaded = torch.device(kind, 0), Counter(), Counter()
        self.recording = None

    def _caller(self):
        frame = sys._getframe()
        while frame and "/gwmatch/" not in frame.f_code.co_filename.replace("\\", "/"):
            frame = frame.f_back
        return frame and frame.f_code.co_qualname

    def _wait(self):
        assert self.recording is None, "a CUDA graph cannot wait for the device"
        self.waits[self._caller()] += 1

    def _moved(self, x, *args, **kwargs):
        device, dtype = torch._C._nn._parse_to(
            *args, **{k: v for k, v in kwargs.items() if k != "copy"}
        )[:2]
        there = _is_on_card(x) if device is None else device.type != "cpu"
        there = _is_on_card(args[0]) if args and isinstance(args[0], Tensor) else there
        if _is_on_card(x) and not there:
            self._wait()
            self.downloaded[self._caller()] += x.numel()
        return _place(
            x.to(dtype or x.dtype, copy=kwargs.get("copy", False) or there != _is_on_card(x)), there
        )

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = self._call(function, args, dict(kwargs or {}))
        wide = [x for x in tree_leaves(result) if _is_on_card(x) and x.dtype == torch.float64]
        if self.device.type == "mps" and wide:
            raise TypeError(f"{function.__name__} made a float64 tensor on MPS")
        return result

    def _call(self, function, args, kwargs):
        name, first = function.__name__, args[0] if args else None
        if name == "__get__" and _is_on_card(first):
            known = {"device": self.device, "is_cpu": False, "is_cuda": self.device.type == "cuda"}
            if (attribute := function.__self__.__name__) in known:
                return known[attribute]
        if name in ("to", "cpu"):
            return self._moved(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if name in ("numpy", "__array__") and _is_on_card(first):
            raise TypeError("cannot convert a tensor on the card to NumPy")
        checked = args[:1] + args[2:] if name in INDEXING and _is_on_card(first) else (args, kwargs)
        tensors = [x for x in tree_leaves(checked) if isinstance(x, Tensor)]
        there = any(map(_is_on_card, tensors))
        if (
            there
            and name not in ("copy_", "__set__")
            and any(x.ndim and not _is_on_card(x) for x in tensors)
        ):
            raise RuntimeError(f"{name} got tensors on the card and on the CPU")
        if there and name in WAITS:
            self._wait()
        if (device := kwargs.get("device")) is not None:
            there, kwargs["device"] = torch.device(device).type != "cpu", "cpu"
            if there and kwargs.get("generator") is not None:
                raise RuntimeError("a CPU generator cannot fill a tensor on the card")
            if name == "as_tensor" and isinstance(first, Tensor):
                return self._moved(first, device, kwargs.get("dtype"))
        elif there and kwargs.get("generator") is not None:
            raise RuntimeError("a CPU generator cannot draw from a tensor on the card")
        result = function(*args, **kwargs)
        if self.recording is not None and isinstance(result, Tensor) and result._base is None:
            self.recording.append((function, args, kwargs, result))
        if there and name != "copy_":
            tree_map(
                lambda x: _place(x, True), result if not isinstance(result, tuple) else list(result)
            )
        return result

    def patch_graphs(self, monkeypatch):
        """CUDA graphs that replay the recorded operations on the recorded memory."""

        class Graph(list):
            def replay(self):
                for function, args, kwargs, result in self:
                    result.copy_(function(*args, **kwargs))

        @contextmanager
        def record(graph, capture_error_mode):
            self.recording = graph
            yield
            self.recording = None
            for *_, result in graph:  # recording runs nothing
                result.fill_(torch.nan)

        monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
        monkeypatch.setattr(torch.cuda, "graph", record)
        monkeypatch.setattr(torch.cuda, "device_of", lambda x: torch.no_grad())
