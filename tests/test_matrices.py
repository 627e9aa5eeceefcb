"""Every form of matrix against its dense self."""

import pytest
import torch
from torch.testing import assert_close

from gwmatch.linalg import matrices
from gwmatch.linalg.matrices import Dense, Factored, Sparse

FORMS = ["dense", "sparse", "factored", "cored"]


def make(form, n, m, seed=0):
    rng = torch.Generator().manual_seed(seed)

    def draw(*shape):
        return torch.rand(shape, generator=rng, dtype=torch.float64) - 0.3

    if form == "dense":
        return Dense(draw(n, m))
    if form == "sparse":
        return Sparse.where_true(draw(n, m) > 0.4, draw(n, m))
    if form == "factored":
        return Factored(draw(n, 3), draw(m, 3))
    return Factored(draw(n, 2), draw(m, 4), draw(2, 4))


@pytest.fixture(autouse=True, params=[matrices.BLOCK, 8])
def block(request, monkeypatch):
    monkeypatch.setattr(matrices.row_blocks, "__defaults__", (request.param,))


@pytest.mark.parametrize("form", FORMS)
def test_one_matrix(form):
    matrix = make(form, 7, 5)
    dense, x = matrix.dense(), make("dense", 5, 6).values
    rows, cols = torch.tensor([0, 6, 3, 3]), torch.tensor([4, 4, 0, 2])
    assert matrix.shape == (7, 5)
    assert_close(matrix.T.dense(), dense.T)
    assert_close((matrix * 3).dense(), 3 * dense)
    assert_close(matrix @ x, dense @ x)
    assert_close(matrix @ torch.stack([x, 2 * x]), torch.stack([dense @ x, 2 * dense @ x]))
    assert_close(matrix.matvec(x[:, 0]), dense @ x[:, 0])
    assert_close(matrix.sq_matvec(x[:, 0]), dense**2 @ x[:, 0])
    assert_close(matrix.at(rows, cols), dense[rows, cols])
    assert_close(matrix.marginals(), (dense.sum(1), dense.sum(0)))
    assert_close(matrix.to(torch.float32).dense(), dense.float())


@pytest.mark.parametrize("right", FORMS)
@pytest.mark.parametrize("left", FORMS)
def test_two_matrices(left, right):
    x, y, z = make(left, 7, 5), make(right, 7, 5, 1), make(right, 5, 6, 2)
    assert_close((x + y).dense(), x.dense() + y.dense())
    assert_close(x.inner(y), (x.dense() * y.dense()).sum())
    assert_close((x @ z).dense(), x.dense() @ z.dense())
    if isinstance(x, Factored) or isinstance(z, Factored):
        assert isinstance(x @ z, Factored)
