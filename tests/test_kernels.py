"""Compiled kernels against their torch twins."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from gwmatch import _kernels
from gwmatch._kernels import reference
from gwmatch.linalg.matrices import Dense


def side(n, dim, rank):
    rng = torch.Generator().manual_seed(n)
    weights, coldness = torch.rand(2, n, generator=rng) + 0.1
    logits = 3 * torch.randn(2, dim + 1, rank, generator=rng, dtype=torch.float64)
    return torch.randn(n, dim, generator=rng), weights / weights.sum(), coldness, logits


SHAPES = [(1, 1, 1), (255, 4, 10), (700, 17, 7), (30_000, 3, 21)]


@pytest.mark.parametrize("shape", SHAPES)
def test_group_sums(shape):
    basis, weights, coldness, logits = arguments = side(*shape)
    extended = torch.cat([basis, torch.ones(len(basis), 1)], 1).double()
    share = (coldness[:, None] * (extended @ logits)).softmax(-1)
    q = share * weights[:, None]
    for kernels in (_kernels, reference):
        expected = extended.T @ q, q.mT @ (share * coldness[:, None])
        assert_close(kernels.group_sums(*arguments), expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_factor(shape):
    *rows, logits = side(*shape)
    keep, refill = torch.linspace(0.5, 1, shape[2]), torch.full(shape[2:], 1 / shape[2])
    q = _kernels.factor(*rows, logits[0], keep, refill)
    assert_close(q, reference.factor(*rows, logits[0], keep, refill), atol=1e-9, rtol=1e-3)
    assert_close(q.sum(1), rows[1], atol=0, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (7, 30), (3, 2, 65, 9)])
def test_balance(shape):
    kernel = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    a, b = (torch.linspace(1, 2, n).softmax(0) for n in shape[-2:])
    v, count = _kernels.balance(Dense(kernel), b, a, b, 3, 0.0)
    assert count == 3
    assert_close(v, reference.balance(kernel, b, a, b, 3))
    v, count = _kernels.balance(Dense(kernel), b, a, b, 1000, 1e-4)
    assert count < 1000
    assert_close(v, reference.balance(kernel, v, a, b, 1), rtol=1e-3, atol=0)


def test_cell_sums():
    x, weights, *_ = side(500, 4, 1)
    cell = torch.arange(500) % 7
    assert_close(_kernels.cell_sums(cell, 7, weights, x), reference.cell_sums(cell, 7, weights, x))


@pytest.mark.parametrize("count", [1, 9, 200])
def test_no_cell_is_empty_even_among_equal_points(count):
    x, weights, *_ = side(200, 3, 1)
    x[50:] = x[0]
    cell, parent, _ = _kernels.split_cells(x, weights, count)
    assert cell.unique().tolist() == list(range(count))
    assert (parent[1:] < torch.arange(1, count)).all()


def test_kernels_are_cached_when_the_package_cannot_be_written_to(tmp_path):
    package = Path(_kernels.__file__).parent.parent
    shutil.copytree(package, tmp_path / "gwmatch", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "gwmatch/_kernels/__pycache__").touch()  # which stops even root
    env = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    env |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path / "home"))
    script = "import gwmatch as gw; gw.Space.from_graph([[0, 1], [1, 0]]).cost"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
    assert list((tmp_path / "home").rglob("paths.distances*.nbi"))
