"""Small loops as CUDA graphs, since launching their operations takes longer than running them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from threading import Lock, local
from typing import NamedTuple

import torch
from torch import Tensor

GRAPHS = 32  # kept by each thread

_here = local()
_capturing = Lock()


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: Tensor


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _record(function: Callable[..., Tensor], tensors: tuple[Tensor, ...], count: int) -> Recording:
    """Not with `torch.cuda.graph`, which has one stream for all cards, and stalls every thread."""
    inputs = [x.clone() for x in tensors]
    stream = _stream(inputs[0].device)
    with _capturing:
        graph = torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function(*inputs, 1)  # cuBLAS sets itself up on a stream's first product
            stream.synchronize()
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                return Recording(graph, inputs, function(*inputs, count))
            finally:
                graph.capture_end()


def replayed(function: Callable[..., Tensor], tensors: tuple[Tensor, ...], count: int) -> Tensor:
    """`function(*tensors, count)` as one launch. It must not wait for the card."""
    recordings = _here.__dict__.setdefault("recordings", {})
    layout = tuple((x.shape, x.dtype, x.device) for x in tensors)
    key = function, count, torch.is_inference_mode_enabled(), layout
    if key not in recordings:
        recordings[key] = None  # a shape that comes only once is not worth recording
        if len(recordings) > GRAPHS:
            del recordings[next(iter(recordings))]
        return function(*tensors, count)
    with torch.cuda.device_of(tensors[0]):
        if recordings[key] is None:
            recordings[key] = _record(function, tensors, count)
        graph, inputs, output = recordings[key]
        for held, x in zip(inputs, tensors):
            held.copy_(x)
        graph.replay()
    return output.clone()
