"""A pretend accelerator. Its tensors live in host memory, but follow a device's rules.

Mixing them with CPU tensors raises, and so does reading them as NumPy arrays. Each wait for the
device is counted under the function that waited.
"""

import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache
from threading import local

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from gwmatch._kernels import graphs

WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique"}
INDEXING = {"__getitem__", "__setitem__", "index_put_"}  # these take indices from the host

_here = local()  # each thread's card and stream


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
    def __init__(self, kind, index=0):
        super().__init__()
        self.device = torch.device(kind, index)
        self.waits = Counter()
        self.downloaded = Counter()
        self.recording = None
        _here.card = self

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
        weighted = name == "bincount" and len(tensors) > 1
        if there and weighted and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError("a weighted bincount on the card is not deterministic")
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


class Stream:
    def __init__(self, device=None):
        self.device = device
        self.capturing = False

    def wait_stream(self, other):
        pass

    def synchronize(self):
        assert not self.capturing, "a stream cannot be waited for while it is captured"


class Graph(list):
    """A CUDA graph, which replays the recorded operations on the recorded memory."""

    def capture_begin(self, capture_error_mode):
        assert _here.stream.device == _here.card.device, "the stream is another card's"
        assert not _here.stream.capturing, "another thread is capturing this stream"
        _here.stream.capturing = True
        _here.card.recording = self

    def capture_end(self):
        _here.stream.capturing = False
        _here.card.recording = None
        for *_, result in self:  # recording runs nothing
            result.fill_(torch.nan)

    def replay(self):
        for function, args, kwargs, result in self:
            result.copy_(function(*args, **kwargs))


@contextmanager
def _using(stream):
    _here.stream = stream
    yield


def patch_graphs(monkeypatch):
    monkeypatch.setattr(graphs, "_stream", cache(graphs._stream.__wrapped__))
    monkeypatch.setattr(graphs, "_here", local())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "Stream", Stream)
    monkeypatch.setattr(torch.cuda, "stream", _using)
    monkeypatch.setattr(torch.cuda, "current_stream", Stream)
    monkeypatch.setattr(torch.cuda, "device_of", lambda x: nullcontext())
