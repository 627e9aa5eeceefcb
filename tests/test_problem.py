"""The loss against its definition, and its gradients against autograd."""

import pytest
import torch
from helpers import loss_by_definition
from test_matrices import make
from torch.testing import assert_close

from gwmatch.gromov.measure import Measure
from gwmatch.gromov.multiscale import Hierarchy
from gwmatch.gromov.problem import Problem
from gwmatch.linalg.matrices import Dense, Factored


def measure(form, n, symmetric, seed):
    if form == "factored":
        basis, core = make("dense", n, 3, seed).values, make("dense", 3, 3, seed).values
        cost = Factored(basis, basis, core + core.T if symmetric else core)
    else:
        cost = make(form, n, n, seed)
        cost = cost + cost.T if symmetric else cost
    weights = torch.arange(1.0, n + 1).double()
    return Measure(cost, weights / weights.sum(), symmetric)


@pytest.fixture(params=[(f, s) for f in ("dense", "sparse", "factored") for s in (True, False)])
def problem(request):
    form, symmetric = request.param
    return Problem(measure(form, 7, symmetric, 1), measure(form, 6, symmetric, 2))


def four_index_sum(problem, plan):
    A, B = problem.x.cost.dense(), problem.y.cost.dense()
    return torch.einsum("ijkl,ij,kl", (A[:, None, :, None] - B[None, :, None, :]) ** 2, plan, plan)


@pytest.mark.parametrize("form", ["dense", "sparse", "cored"])
def test_loss_and_gradient(problem, form):
    plan = make(form, 7, 6, 3)
    dense = plan.dense().clone().requires_grad_()
    loss = four_index_sum(problem, dense)
    assert_close(problem.loss(plan), loss.detach().clamp(min=0))
    assert_close(problem.linearize(plan)[0].dense(), torch.autograd.grad(loss, dense)[0])


def test_gradients_in_the_factors(problem):
    q, r = ((make("dense", n, 4, n).values + 1).requires_grad_() for n in problem.shape)
    g = torch.tensor([0.1, 0.2, 0.3, 0.4]).double().requires_grad_()
    plan, (A, B) = q / g @ r.T, (m.cost.dense() for m in (problem.x, problem.y))
    expected = torch.autograd.grad(-2 * (A @ plan @ B.T * plan).sum(), (q, r, g))
    x, y = (
        torch.eye(len(m)).double() if m.basis is None else m.basis for m in (problem.x, problem.y)
    )
    with torch.no_grad():
        wq, wr, omega, _ = problem.linearize_groups(x.T @ q / g, y.T @ r / g, g[None])
    assert_close((-4 * x @ wq, -4 * y @ wr, 4 * omega[0]), expected)


def test_a_plan_between_cells_is_a_plan_between_points(problem):
    hierarchy = Hierarchy.of(problem, 5)
    level, (a, b) = hierarchy.level(3), hierarchy.level(3).weights
    plan = a[:, None] * b
    plan[:2, :2] += plan.min() * torch.tensor([[1, -1], [-1, 1]])
    points = hierarchy.to_points(hierarchy.lift(plan, hierarchy.finest))
    assert_close(points.marginals(), problem.weights)
    assert_close(hierarchy.to_cells(points, 3)[0], plan)
    on_points = loss_by_definition(problem.x.cost.dense(), problem.y.cost.dense(), points.values)
    on_cells = float(level.loss(Dense(plan)))
    assert on_points - problem.squares == pytest.approx(on_cells - level.squares)
