"""`cost=` and `similarity=`, for every kind of input and every solver."""

import networkx as nx
import numpy as np
import ot
import pandas as pd
import pytest
import torch
import trimesh
from helpers import box, loss_by_definition
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch.cli import main

SOLVERS = [gw.FrankWolfe(), gw.Entropic(), gw.LowRank(6)]


def ring(n):
    angles = 2 * np.pi * np.arange(n) / n
    return np.c_[np.cos(angles), np.sin(angles)]


def turned(kind, n):
    """An input that many maps take to itself, and one of them."""
    wanted = np.roll(np.arange(n), n // 3)
    if kind == "mesh":
        torus = trimesh.creation.torus(2, 1, major_sections=n // 10, minor_sections=10)
        spun = trimesh.transformations.rotation_matrix(2 * np.pi / 3, [0, 0, 1])[:3, :3]
        return torus, cdist(torus.vertices @ spun, torus.vertices).argmin(1)
    x = ring(n)
    waves = np.hstack([x[np.arange(n) * k % n] / k for k in (1, 2, 3)])
    matrix = gw.Space.from_matrix(cdist(x, x))
    return {"graph": nx.cycle_graph(n), "scan": x, "embedding": waves, "matrix": matrix}[
        kind
    ], wanted


KINDS = ["graph", "scan", "embedding", "matrix", "mesh"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("term", ["cost", "similarity"])
def test_they_settle_a_symmetry(kind, term):
    x, wanted = turned(kind, 240)
    rng = np.random.default_rng(0)
    known = np.eye(240)[wanted] * (rng.random((240, 1)) < 0.5)
    decoys = rng.random((240, 240)) < 1 / 240
    hint = 1 - known if term == "cost" else csr_array(known + decoys)
    assert np.mean(gw.match(x, x, **{term: hint}).indices == wanted) > 0.95


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_every_solver_of_match_sees_them(solver):
    x, wanted = turned("scan", 60)
    m = gw.match(x, x, cost=cdist(x[wanted], x), solver=solver, refine=False)
    assert np.linalg.norm(m.pull(x) - x[wanted], axis=1).max() < 0.7


def test_sparse_scores_among_many_points():
    x, wanted = turned("scan", 3000)
    rows = np.arange(0, 3000, 3)
    scores = csr_array((np.ones(1000), (rows, wanted[rows])), (3000, 3000))
    assert np.median(abs(gw.match(x, x, similarity=scores).indices - wanted)) <= 1


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
@pytest.mark.parametrize("shift", [0, -3])
def test_the_loss_is_the_fused_one(solver, shift):
    x, y, M = box(20), box(25, 1), np.random.default_rng(0).random((20, 25)) + shift
    result = gw.solve(x, y, cost=M, alpha=0.3, solver=solver, dtype="float64")
    plan = result.coupling.dense()
    expected = 0.3 * loss_by_definition(cdist(x, x), cdist(y, y), plan) + 0.7 * (M * plan).sum()
    assert result.loss == pytest.approx(expected, rel=1e-5)


def test_they_do_as_well_as_pot():
    x, y, M = box(30), box(40, 1), np.random.default_rng(0).random((30, 40))
    theirs = ot.gromov.fused_gromov_wasserstein2(M, cdist(x, x), cdist(y, y), alpha=0.5)
    assert gw.solve(x, y, cost=M).loss <= 1.001 * theirs
    assert gw.distance(x, y, cost=M) ** 2 <= 1.001 * theirs


def test_a_cost_alone_is_linear_transport_even_between_copies():
    M = np.random.default_rng(0).random((30, 30))
    assert gw.distance(box(30), box(30), cost=M, alpha=0) ** 2 == pytest.approx(ot.emd2([], [], M))


def test_a_cost_has_a_gradient():
    M = torch.rand(20, 25, generator=torch.Generator().manual_seed(0)).double().requires_grad_()
    result = gw.solve(box(20), box(25, 1), cost=M, alpha=0.3)
    result.loss.backward()
    np.testing.assert_allclose(M.grad, 0.7 * result.coupling.dense(), atol=1e-7)
    (gradient,) = torch.autograd.grad(gw.distance(box(20), box(25, 1), cost=M) ** 2, M)
    np.testing.assert_allclose(gradient.sum(1), 0.5 / 20, atol=1e-7)


def test_points_without_weight_keep_their_columns():
    x, wanted = turned("scan", 30)
    padded = gw.Space.from_points(np.r_[[[5, 5]], x], weights=np.r_[0, np.ones(30)])
    M = np.c_[np.zeros(30), 1 - np.eye(30)[wanted]]
    assert (gw.match(x, padded, cost=M).indices == wanted + 1).all()
    assert gw.distance(x, padded, cost=M) < 1e-3


def test_scores_come_in_any_form_and_units(tmp_path, capsys):
    G, H = nx.cycle_graph("abcde"), nx.cycle_graph("vwxyz")
    wanted = dict(zip("abcde", "yxwvz"))
    rows = [("a", "y", 300.0), ("b", "x", 250.0), ("a", "v", 40.0)]
    frame = pd.DataFrame(rows, columns=["source", "target", "bits"])
    frame.to_csv(tmp_path / "scores.tsv", sep="\t", index=False)
    table = frame.pivot_table("bits", "source", "target").reindex(index=list(G), columns=list(H))
    negative = [(u, v, score - 1000) for u, v, score in rows]
    for scores in (rows, negative, frame, table, table.fillna(0) * 1e-9, tmp_path / "scores.tsv"):
        assert gw.match(G, H, similarity=scores).mapping == wanted
    for name, graph in (("g", G), ("h", H)):
        nx.write_edgelist(graph, tmp_path / f"{name}.edges", data=False)
    files = [str(tmp_path / name) for name in ("g.edges", "h.edges", "scores.tsv")]
    assert main(["match", *files[:2], "--similarity", files[2]]) == 0
    assert "a,y" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": np.ones((3, 4))}, r"cost must have shape \(4, 5\)"),
        ({"cost": np.full((4, 5), np.nan)}, "cost has NaN"),
        ({"cost": csr_array(np.eye(4, 5))}, "similarity"),
        ({"similarity": np.ones((5, 4))}, r"similarity must have shape \(4, 5\)"),
        ({"similarity": [(0, 9, 1.0)]}, "names 9, which is not in target"),
        ({"similarity": [(0, 1, np.inf)]}, "infinite"),
    ],
)
def test_bad_terms_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        gw.match(box(4), box(5), **options)


def test_a_distance_refuses_a_negative_cost():
    with pytest.raises(ValueError, match="negative"):
        gw.distance(box(4), box(5), cost=-np.ones((4, 5)))
