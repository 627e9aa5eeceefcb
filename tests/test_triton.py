"""Triton's kernels against their torch twins: on a card, or else under its interpreter."""

import os
import subprocess
import sys

import pytest
import torch
from pretend import Card
from test_kernels import side
from torch.testing import assert_close

from gwmatch import _kernels
from gwmatch._kernels import parallel, reference
from gwmatch.factorize import COST_RANK

pytest.importorskip("triton")
from gwmatch._kernels import cuda

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("shape", [(1, 1, 1), (255, 4, 10), (700, 17, 50), (130, 64, 64)])
def test_group_sums(shape, monkeypatch):
    monkeypatch.setattr(cuda, "PROGRAMS", 3)
    arguments = [x.to(DEVICE) for x in side(*shape)]
    assert_close(
        cuda.group_sums(*arguments), reference.group_sums(*arguments), atol=1e-5, rtol=1e-4
    )


@pytest.mark.parametrize("obstacle", [None, "switch", "compiler"])
def test_the_kernel_runs_at_the_default_cost_rank_where_it_can(obstacle, monkeypatch):
    def supports(device):
        if obstacle == "compiler":
            raise RuntimeError("Failed to find C compiler")
        return True

    monkeypatch.setenv("GWMATCH_KERNELS", "0" if obstacle == "switch" else "1")
    monkeypatch.setattr(_kernels, "_has_triton", _kernels._has_triton.__wrapped__)
    monkeypatch.setattr(cuda, "supports", supports)
    monkeypatch.setattr(cuda, "group_sums", lambda *_: "triton")
    monkeypatch.setattr(reference, "group_sums", lambda *_: "torch")
    with Card("cuda"):
        chosen = _kernels.group_sums(*(x.to("cuda") for x in side(9, COST_RANK, 50)))
    assert chosen == ("torch" if obstacle else "triton")


def factors(n, m, dim):
    rng = torch.Generator().manual_seed(n)
    return [torch.randn(*shape, generator=rng).to(DEVICE) for shape in ((n, dim), (m, dim), (m,))]


@pytest.mark.parametrize("shape", [(1, 1, 1), (70, 200, 5), (130, 65, 40)])
def test_stream(shape):
    left, right, _ = factors(*shape)
    a = left[:, 0].softmax(0)
    assert_close(
        cuda.stream(left, right, a), reference.stream(left, right, a), atol=1e-6, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("shape", "count"), [((1, 1, 1), 1), ((70, 200, 5), 5), ((130, 65, 40), 8)]
)
def test_smallest(shape, count):
    assert torch.equal(
        cuda.smallest(*factors(*shape), count), reference.smallest(*factors(*shape), count)
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("shape", "count"), [((1, 1, 1), 1), ((20, 3, 3), 3), ((131, 1001, 2), 5)])
def test_visit(shape, count, dtype):
    x, y, _ = (t.to(dtype) for t in factors(*shape))
    gaps = (x[:, None] - y).square().sum(2)
    found = parallel.nearest(x, y, count, 0, cuda.visit)
    assert torch.equal(found, gaps.topk(count, largest=False).indices)


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from gwmatch._kernels import cuda

for width in (16, 64):
    sizes = {"D": width, "R": 64, "K": 8, "ROWS": cuda.ROWS, "COLS": cuda.COLS}
    for kernel in (cuda._group_sums, cuda._log_sums, cuda._smallest, cuda._visit):
        types = dict.fromkeys(("n", "m", "tiles", "dim", "rank", "count"), "i32")
        types |= {"places": "*i32", "turn": "*i64"}
        types |= dict.fromkeys(sizes, "constexpr")
        signature = {name: types.get(name, "*fp32") for name in kernel.arg_names}
        given = {name: size for name, size in sizes.items() if name in signature}
        source = triton.compiler.ASTSource(kernel, signature, given)
        built = triton.compile(source, target=GPUTarget("cuda", 90, 32), options=cuda.OPTIONS)
        print(len(built.asm["cubin"]), built.metadata.shared)
"""


def test_they_compile_for_hopper(tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-W", "error", "-c", COMPILE]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    built = [list(map(int, line.split())) for line in run.stdout.splitlines()]
    assert len(built) == 8, run.stderr
    assert all(code > 0 and shared <= 227 * 1024 for code, shared in built)
