"""Every gradient against finite differences, in float64."""

import networkx as nx
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.utils import from_networkx

import gwmatch as gw
from gwmatch.ot import Cost, _entropic

TIGHT = {"epsilon": 0.3, "tol": 1e-12}


def inputs(seed=0):
    rng = torch.Generator().manual_seed(seed)
    x, y, a, b = (torch.rand(s, generator=rng).double() for s in ((7, 2), (9, 2), (7,), (9,)))
    return 2 * x, 3 * y, a + 0.5, b + 0.5


def assert_gradients(function, values, step=1e-6, rel=1e-4):
    """Along one random direction in each input, of one random sum of the outputs."""
    rng = torch.Generator().manual_seed(1)
    leaves = [x.clone().requires_grad_() for x in values]
    out = function(*leaves)
    mix = torch.randn(out.shape, generator=rng).double() if out.ndim else 1.0
    for k, gradient in enumerate(torch.autograd.grad((out * mix).sum(), leaves)):
        way = torch.randn(gradient.shape, generator=rng).double()
        ends = (
            [x + sign * way if j == k else x for j, x in enumerate(values)]
            for sign in (step, -step)
        )
        up, down = (
            (torch.as_tensor(function(*end), dtype=torch.float64).detach() * mix).sum()
            for end in ends
        )
        assert float((gradient * way).sum()) == pytest.approx(
            float(up - down) / (2 * step), rel=rel, abs=1e-7
        ), k


def squares(x, y):
    return (x[..., None, :] - y[..., None, :, :]).square().sum(-1)


def three(x, y):
    return [squares(x, y), Cost.from_points(x, y, "euclidean"), 1 + (x @ y.T).sin()]


def features(x):
    return torch.cat([x.exp(), x**2], 1)


def moments(x, w):
    return w @ x, x.T.cov(aweights=w)


VALUES = {
    "exact": lambda x, y, a, b: gw.ot.exact(Cost.from_points(x, y, "euclidean"), a, b).value,
    "line": lambda x, y, a, b: gw.ot.wasserstein_1d(x[:, 0], y[:, 1], a, b).value,
    "sliced": lambda x, y, a, b: gw.ot.sliced(x, y, a, b, projections=9),
    "gaussian": lambda x, y, a, b: gw.ot.gaussian(*moments(x, a), *moments(y, b)).value,
    "divergence": lambda *given: gw.ot.sinkhorn_divergence(*given, **TIGHT),
    "unbalanced divergence": lambda *given: gw.ot.sinkhorn_divergence(
        *given, metric="euclidean", unbalanced=2, **TIGHT
    ),
    "gaussian features": lambda *given: gw.ot.positive_sinkhorn(*given, epsilon=2, tol=1e-12).value,
    "own features": lambda *given: (
        gw.ot.positive_sinkhorn(*given, features=features, **TIGHT).value
    ),
    "their objective": lambda *given: (
        gw.ot.positive_sinkhorn(*given, features=features, **TIGHT).objective
    ),
    "low rank": lambda x, y, a, b: (
        gw.ot.low_rank(Cost.from_points(x, y), a, b, rank=2, tol=1e-9).value
    ),
    "fixed masses": lambda x, y, a, b: (
        gw.ot.low_rank(squares(x, y), a, b, rank=2, g=[1, 2], **TIGHT).objective
    ),
    "low-rank divergence": lambda *given: gw.ot.low_rank_divergence(*given, rank=2, **TIGHT),
    "equitable": lambda x, y, a, b: gw.ot.equitable(three(x, y), a, b).value,
    "fair": lambda x, y, a, b: (
        gw.ot.equitable(three(x, y), a, b, utilities=True, epsilon=0.1, tol=1e-10).objective
    ),
    "dudley": gw.ot.dudley,
}


@pytest.mark.parametrize("name", VALUES)
def test_values(name):
    assert_gradients(VALUES[name], inputs(), *((1e-4, 1e-3) if name == "low rank" else ()))


FORMS = {
    "dense": squares,
    "batch": lambda x, y: squares(torch.stack([x, x**2]), y),
    "sparse": lambda x, y: (squares(x, y) * (torch.arange(63).view(7, 9) % 4 > 0)).to_sparse(),
    "factored": Cost.from_points,
    "streamed": lambda x, y: Cost.from_points(x, y, "euclidean"),
}


@pytest.mark.parametrize("gradient", ["implicit", "unroll"])
@pytest.mark.parametrize("rho", [None, 2.0])
@pytest.mark.parametrize("form", FORMS)
def test_sinkhorn(form, rho, gradient, monkeypatch):
    monkeypatch.setattr(_entropic, "STORED", 0)

    def parts(x, y, a, b):
        r = gw.ot.sinkhorn(
            FORMS[form](x, y), a, b, unbalanced=rho, gradient=gradient, epsilon=1, tol=1e-12
        )
        return torch.cat(
            [t.flatten() for t in (r.value, r.objective, r.coupling.dense(), *r.potentials)]
        )

    assert_gradients(parts, inputs())


@pytest.mark.parametrize("rho", [None, 2.0])
@pytest.mark.parametrize("form", ["dense", "factored", "streamed"])
def test_second_derivatives_of_the_objective(form, rho, monkeypatch):
    monkeypatch.setattr(_entropic, "STORED", 0)

    def slopes(*given):
        x, y, a, b = given = [t if t.requires_grad else t.clone().requires_grad_() for t in given]
        objective = gw.ot.sinkhorn(FORMS[form](x, y), a, b, unbalanced=rho, **TIGHT).objective
        return torch.cat(
            [t.flatten() for t in torch.autograd.grad(objective, given, create_graph=True)]
        )

    assert_gradients(slopes, inputs())


def test_implicit_memory_ignores_the_number_of_sweeps():
    def saved(gradient, tol):
        x, y, *_ = inputs()
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ):
            gw.ot.sinkhorn(squares(x.requires_grad_(), y), epsilon=0.1, tol=tol, gradient=gradient)
        return sum(sizes)

    assert saved("implicit", 1e-2) == saved("implicit", 1e-12)
    assert saved("unroll", 1e-2) < saved("unroll", 1e-12) / 2


def test_a_point_without_weight_has_the_gradient_of_its_limit():
    x, y, a, b = inputs()
    found = []
    for weight in (0, 1e-7):
        w = torch.cat([a.new_tensor([weight]), a[1:]]).requires_grad_()
        found += torch.autograd.grad(
            gw.ot.sinkhorn(squares(x, y), w, b, epsilon=1, tol=1e-9).value, w
        )
    torch.testing.assert_close(*found, atol=1e-5, rtol=0)


def test_sorting_and_mixtures():
    x = inputs()[0].T
    for function in (
        gw.ot.soft_sort,
        gw.ot.soft_rank,
        lambda x, tol: gw.ot.soft_quantile(x, [0.3, 0.5], tol=tol),
    ):
        assert_gradients(lambda x, function=function: function(x, tol=1e-12), [x])
    losses = [torch.rand(3, 8, 4, generator=torch.Generator().manual_seed(0)).double()]
    assert_gradients(lambda t: gw.ot.robust_mixture(t, epsilon=0.05, tol=1e-9).objective, losses)
    assert_gradients(lambda t: gw.ot.robust_mixture(t, method="exact").value, losses)


def space(x, weights):
    return gw.Space.from_points(x, weights=weights)


GW = {
    "distance": lambda x, y, a, b: gw.distance(space(x, a), space(y, b)),
    "normalized": lambda x, y, a, b: gw.distance(space(x, a), space(y, b), normalize=True),
    "fused": lambda x, y, a, b: gw.distance(
        space(x, a), space(y, b), features=(x.sin(), y**2), alpha=0.3
    ),
    "costs": lambda x, y, a, b: gw.distance(
        *(gw.Space.from_matrix(squares(t, t), weights=w) for t, w in ((x, a), (y, b)))
    ),
    "solve": lambda x, y, a, b: (
        gw.solve(
            space(x, a), space(y, b), features=(x[:, 0], y[:, 1]), solver=gw.FrankWolfe(tol=1e-9)
        ).loss
    ),
}


@pytest.mark.parametrize("name", GW)
def test_gromov_wasserstein(name):
    assert_gradients(GW[name], inputs(), 1e-5, 1e-3)


def graphs():
    found = [from_networkx(nx.gnm_random_graph(n, 2 * n, seed=n)) for n in (6, 9, 7)]
    for graph in found:
        graph.x = torch.rand(
            graph.num_nodes, 2, generator=torch.Generator().manual_seed(0)
        ).double()
    return found


def test_features_of_graphs():
    one, other, _ = graphs()
    assert_gradients(
        lambda f, g: gw.distance(
            one.clone().update({"x": f}), other.clone().update({"x": g}), features="x"
        ),
        [one.x, other.x],
        1e-5,
    )


def test_templates():
    batch, module = Batch.from_data_list(graphs()), gw.nn.TemplateDistances(2, 4, 5).double()
    template, graph = gw.Space.from_matrix(module.costs[3].detach()), graphs()[1]
    expected = gw.distance(graph, template, features=(graph.x, module.features[3].detach()))
    assert module(batch).shape == (3, 4) and module(batch)[1, 3].item() == pytest.approx(expected)

    def described(x, lengths, features):
        return torch.func.functional_call(
            module, {"lengths": lengths, "features": features}, (batch, x)
        )

    assert_gradients(described, [batch.x, module.lengths.detach(), module.features.detach()], 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y, w: gw.ot.exact(squares(x, y)).coupling.dense(),
        lambda x, y, w: gw.ot.exact(squares(x, y)).potentials[0],
        lambda x, y, w: gw.ot.low_rank(squares(x, y), rank=2).coupling.q,
        lambda x, y, w: gw.ot.low_rank(squares(x, y), rank=2, epsilon=0.1).value,
        lambda x, y, w: gw.ot.equitable(three(x, y), epsilon=0.1).value,
        lambda x, y, w: gw.ot.robust_mixture(x[None]).value,
        lambda x, y, w: gw.solve(x, y, solver=gw.Entropic()).loss,
        lambda x, y, w: gw.distance(space(x, w), y, solver=gw.LowRank(2)),
        lambda x, y, w: gw.distance(gw.Space.from_points(x, "knn"), y),
        lambda x, y, w: gw.distance(gw.Space.from_graph(squares(x, x)), y),
        lambda x, y, w: gw.distance(graphs()[2].update({"edge_weight": w.repeat(4)}), y),
    ],
)
def test_what_has_no_gradient_raises(function):
    x, y, w, _ = inputs()
    with pytest.raises((RuntimeError, ValueError), match="no gradient flows"):
        function(x.requires_grad_(), y, w.requires_grad_()).sum().backward()


def test_implicit_second_derivatives_of_the_value_raise():
    x, y, *_ = inputs()
    value = gw.ot.sinkhorn(squares(x.requires_grad_(), y)).value
    with pytest.raises(RuntimeError, match="unroll"):
        torch.autograd.grad(value, x, create_graph=True)


def test_features_that_close_over_parameters():
    x, y, *_ = inputs()

    def objective(w):
        return gw.ot.positive_sinkhorn(x, y, features=lambda t: (t @ w).exp(), **TIGHT).objective

    assert_gradients(objective, [x[:3].T / 2])
