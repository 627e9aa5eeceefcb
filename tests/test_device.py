"""The pipeline on a card: a real one if there is one, and otherwise a pretend one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import networkx as nx
import numpy as np
import pytest
import torch
from helpers import box, moved, shuffled
from pretend import Card, patch_graphs
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch import _kernels
from gwmatch._kernels import graphs, parallel
from gwmatch._kernels.guard import guarded
from gwmatch.collection import workers
from gwmatch.datasets import cloud_pair, graph_pair, mesh_pair
from gwmatch.linalg.matrices import Dense, Sparse
from gwmatch.ot.core.exact import monotone

REAL = torch.cuda.is_available()


def pretending(kind, monkeypatch):
    """The pretence holds only in the thread that began it."""
    threads = torch.get_num_threads()
    monkeypatch.setattr(
        workers, "run", lambda every, tasks, _: ((t, every.distances(*t)) for t in tasks)
    )
    monkeypatch.setenv("GWMATCH_KERNELS", "0")
    torch.set_num_threads(1)
    with Card(kind) as card:
        yield card
    torch.set_num_threads(threads)


@pytest.fixture
def pretend(monkeypatch):
    yield from pretending("cuda", monkeypatch)


@pytest.fixture(params=["cuda", "cuda with kernels" if REAL else "mps"])
def device(request, monkeypatch):
    if REAL:
        monkeypatch.setenv("GWMATCH_KERNELS", str(int(request.param != "cuda")))
        yield torch.device("cuda", 0)
    else:
        yield from (card.device for card in pretending(request.param, monkeypatch))


def on(device, *arrays):
    return [torch.tensor(np.array(x), dtype=torch.float32).to(device) for x in arrays]


def host(x, device):
    assert x.device == device
    return x.cpu().numpy()


def test_the_pretend_card_catches_mistakes(pretend):
    x = torch.ones(3, device="cuda")
    for mistake in (lambda: x + torch.ones(3), x.numpy, lambda: torch.ones(3)[x.long()]):
        with pytest.raises((RuntimeError, TypeError), match="card"):
            mistake()
    assert x.sum().item() == 3 and sum(pretend.waits.values()) == 1


@pytest.mark.parametrize("solver", [gw.LowRank(8), gw.Entropic(), gw.FrankWolfe()], ids=repr)
@pytest.mark.parametrize("metric", ["sqeuclidean", "euclidean"])
def test_solve(device, solver, metric):
    arrays = box(150), box(120, 1)[:, :2]
    here, there = (
        gw.solve(*(gw.Space.from_points(x, metric) for x in pair), solver=solver)
        for pair in (arrays, on(device, *arrays))
    )
    assert there.loss == pytest.approx(here.loss, rel=0.05)
    assert abs(host(there.coupling.dense(), device).sum(1) - 1 / 150).sum() < 1e-4


@pytest.mark.parametrize(
    "case", ["scan", "many dimensions", "sampled", "part", "unbalanced", "fused"]
)
def test_match_clouds(device, case):
    x = (
        np.random.default_rng(0).random((1500, 12)) * np.linspace(1, 4, 12)
        if case == "many dimensions"
        else cloud_pair(1500 if case == "scan" else 300)[0]
    )
    (y, truth), options = moved(x), {}
    if case == "part":
        x, truth, options = x[x[:, 0] > 0], truth[x[:, 0] > 0], {"relax": "target"}
    options |= {"unbalanced": 1.0} if case == "unbalanced" else {}
    options |= (
        {"features": (truth % 3, np.arange(len(y)) % 3), "anchors": {0: truth[0]}}
        if case == "fused"
        else {}
    )
    x, y = on(device, x, y)
    spaces = (gw.Space.from_points(t, cost_rank=32 if case == "sampled" else None) for t in (x, y))
    m = gw.match(*spaces, **options)
    assert np.mean(host(m.indices, device) == truth) > 0.97
    assert host(m.confidence, device).mean() > 0.5 and m.loss < 0.1
    assert np.median(abs(host(m.pull(y) - m.transform(reflect=True)(x), device))) < 0.05
    assert host(m.transfer_labels(torch.arange(len(y)).to(device) % 2).labels, device).max() == 1
    assert host(m.cluster(2)[1].labels, device).max() == 1 and len(m.to_networkx()) == len(x) + len(
        y
    )


def test_match_modalities(device):
    rng = np.random.default_rng(0)
    time = rng.beta(1, 2.5, (300, 1))
    x, y = (
        np.sin(time * rng.normal(size=d) * 3) + 0.2 * rng.normal(size=(300, d)) for d in (30, 20)
    )
    assert np.corrcoef(gw.match(x, y, device=device).pull(time).T, time.T)[0, 1] > 0.8


def test_match_graphs_and_meshes(device):
    source, target, truth = graph_pair(300)
    assert np.mean(gw.match(source, target, device=device).indices == truth) > 0.9
    dense = nx.gnp_random_graph(40, 0.5, seed=0)
    noisy = shuffled(dense)
    noisy.remove_edges_from(list(noisy.edges)[:10])
    assert all(u == v for u, v in gw.match(dense, noisy, device=device).mapping.items())
    source, target, truth = mesh_pair(3)
    assert gw.metrics.geodesic_error(target, gw.match(source, target, device=device), truth) < 3


def test_small_pairs_have_the_host_s_distances(device):
    trees = [nx.random_labeled_tree(n, seed=n) for n in range(8, 28)]
    here, there = (gw.pairwise_distances(trees, device=d) for d in ("cpu", device))
    np.testing.assert_array_equal(there, here)


def test_distances_clusters_and_barycenters(device):
    shapes = [box(n, n) * [1, 1, n / 30] for n in (12, 20, 35, 40, 200)]
    here, there = (gw.pairwise_distances(shapes, device=d) for d in ("cpu", device))
    np.testing.assert_allclose(there, here, rtol=0.05)
    features = [x[:, 0] for x in shapes[:4]]
    here, there = (
        gw.pairwise_distances(shapes[:4], features=features, device=d) for d in ("cpu", device)
    )
    np.testing.assert_array_equal(there, here)
    assert gw.lower_bound(*on(device, *shapes[:2])) <= gw.distance(*on(device, *shapes[:2]))
    blobs = np.r_[box(1500), box(1000) + 9]
    assert (
        host(gw.cluster(*on(device, blobs), 2).labels, device).tolist() == [0] * 1500 + [1] * 1000
    )
    assert gw.cluster(nx.ring_of_cliques(3, 8), 3, device=device).sizes.tolist() == [8] * 3
    assert len(gw.barycenter(on(device, *shapes[:3]), 10)) == 10


LINEAR = {
    "exact": lambda x, y: gw.ot.exact(gw.ot.Cost.from_points(x[:99], y[:80])).value,
    "dense": lambda x, y: gw.ot.sinkhorn(torch.cdist(x[:99], y), epsilon=0.01, unbalanced=1).value,
    "streamed": lambda x, y: gw.ot.sinkhorn(gw.ot.Cost.from_points(x, y), epsilon=0.5).value,
    "features": lambda x, y: gw.ot.positive_sinkhorn(x, y, epsilon=2).value,
    "low rank": lambda x, y: gw.ot.low_rank(gw.ot.Cost.from_points(x, y), rank=2).value,
    "fixed": lambda x, y: gw.ot.low_rank(torch.cdist(x[:99], y), rank=2, g=[1, 1]).value,
    "sliced": gw.ot.sliced,
    "line": lambda x, y: gw.ot.wasserstein_1d(x[:, 0], y[:, 0]).value,
    "gaussian": lambda x, y: gw.ot.gaussian(x[0], x.T.cov(), y[0], y.T.cov()).value,
    "equitable": lambda x, y: gw.ot.equitable([x[:9], y[:9]], epsilon=0.01, tol=1e-3).value,
    "dudley": lambda x, y: gw.ot.dudley(x[:9], y[:9]),
    "mixture": lambda x, y: gw.ot.robust_mixture(x.reshape(3, -1, 3)).value,
    "sort": lambda x, y: gw.ot.soft_sort(x[:50, 0])[9] + gw.ot.soft_quantile(y[:, 0], 0.5),
}


@pytest.mark.parametrize("name", LINEAR)
def test_linear(device, name):
    here, there = (LINEAR[name](*on(d, box(2100), box(2100, 1) ** 2)) for d in ("cpu", device))
    assert host(there, device) == pytest.approx(float(here), rel=5e-3)


def test_the_host_sees_little_of_a_large_solve(pretend):
    x, y = (gw.Space.from_points(t, "sqeuclidean") for t in on("cuda", box(50_000), box(40_000, 1)))
    gw.solve(x, y, solver=gw.LowRank(10))
    assert sum(pretend.downloaded.values()) < 5000


def test_loops_wait_only_every_few_steps(pretend):
    x, y = on("cuda", box(200), box(200, 1))
    r = gw.ot.sinkhorn(torch.cdist(x, y), epsilon=1e-3)
    assert r.converged and sum(pretend.waits.values()) < 30 + r.n_iter / 2


def test_small_loops_replay_from_several_threads_and_cards(monkeypatch):
    monkeypatch.setenv("GWMATCH_KERNELS", "1")
    monkeypatch.setattr(_kernels, "_has_triton", lambda device: True)
    if not REAL:
        patch_graphs(monkeypatch)

    def replays(thread):
        device = torch.device("cuda", thread % (torch.cuda.device_count() or 2))
        with torch.no_grad(), nullcontext() if REAL else Card("cuda", device.index):
            for seed in range(40):
                n = 2 + seed // 4
                kernel, v, a, b = on(device, box(n, seed), *(np.ones(k) / k for k in (3, n, 3)))
                replayed = _kernels.balance(Dense(kernel), v, a, b, 2, 0.0)[0]
                assert torch.allclose(replayed, _kernels.reference.balance(kernel, v, a, b, 2))
        return sum(map(bool, graphs._here.recordings.values()))

    with ThreadPoolExecutor(4) as pool:
        assert min(pool.map(replays, range(4))) >= 10


def test_a_default_device_changes_nothing():
    def results():
        pair, links = (box(60), box(50, 1)), csr_array(np.ones((9, 9)))
        m = gw.match(*pair)
        sparse = gw.ot.sinkhorn(links).value, gw.solve(gw.Space.from_matrix(links), pair[0]).loss
        return gw.solve(*pair).loss, m.loss, m.pull(pair[1]).sum(), gw.distance(*pair), sparse

    plain = results()
    with torch.device("cuda" if REAL else "meta"):
        assert results() == plain
        for layer in (gw.nn.TemplateDistances(2, 2), gw.ot.GaussianFeatures(2, epsilon=1)):
            assert {x.device for x in layer.parameters()} == {torch.get_default_device()}


def test_deterministic_mode_repeats_itself(device):
    x, y = on(device, *cloud_pair(3000)[:2])

    def results():
        groups = gw.cluster(x, 4), gw.cluster(nx.ring_of_cliques(3, 8), 3, device=device)
        return [each.memberships.tolist() for each in groups], gw.solve(x, y).loss

    torch.use_deterministic_algorithms(True)
    try:
        assert results() == results()
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("n", "m", "count"), [(1, 1, 1), (130, 3, 3), (700, 2001, 5)])
def test_nearest(device, n, m, count):
    x, y = box(n), box(m, 1) ** 2
    found = host(parallel.nearest(*on(device, x, y), count, 0), device)
    np.testing.assert_allclose(
        np.take_along_axis(cdist(x, y), found, 1), np.sort(cdist(x, y))[:, :count], atol=1e-4
    )


@pytest.mark.parametrize("shape", [(30, 30), (20, 35), (300, 310)])
@pytest.mark.parametrize("forfeit", [1.5, 1e3])
def test_auction(device, shape, forfeit):
    for seed in range(3):
        cost, luck = np.random.default_rng(seed).random((2, *shape))
        allowed, n = luck < 4 / shape[1], shape[0]
        held = Sparse.where_true(torch.tensor(allowed).to(device), *on(device, cost))
        column = host(_kernels.sparse_assignment(held, forfeit), device)
        rows = np.flatnonzero(column >= 0)
        assert allowed[rows, column[rows]].all() and len(set(column[rows])) == len(rows)
        padded = np.c_[np.where(allowed, cost, 9e9), np.full((n, n), forfeit)]
        total = cost[rows, column[rows]].sum() + forfeit * (n - len(rows))
        assert total <= padded[linear_sum_assignment(padded)].sum() + n * parallel.RAISE


@pytest.mark.parametrize("count", [1, 7, 900])
def test_cell_sums(device, count):
    x, weights, cell = box(2000), box(2000, 1)[:, 0], np.arange(2000) ** 2 % count
    sums = _kernels.cell_sums(torch.tensor(cell).to(device), count, *on(device, weights, x))
    np.testing.assert_allclose(host(sums, device), np.eye(count)[cell].T * weights @ x, rtol=1e-5)


@pytest.mark.parametrize("count", [1, 9, 200])
def test_cells_are_nested_and_none_is_empty(device, count):
    x = box(200)
    x[50:] = x[0]
    cell, parent, order = (
        host(t, device) for t in parallel.split_cells(*on(device, x, np.ones(200)), count)
    )
    assert set(cell) == set(range(count)) and (parent[1:] < np.arange(1, count)).all()
    assert np.count_nonzero(np.diff(cell[order])) == count - 1


def test_joint_orders_are_about_as_good_as_the_host_s():
    x, y = torch.from_numpy(box(3000)), torch.from_numpy(box(2000, 1))
    a, b = (torch.full((n,), 1 / n).double() for n in (3000, 2000))
    luck = torch.rand(3000, generator=torch.Generator().manual_seed(0))
    plans = (monotone(a, b, *k.joint_orders(x, a, y, b, luck)) for k in (parallel, _kernels))
    ours, theirs = (p.values @ (x[p.rows] - y[p.cols]).square().sum(1) for p in plans)
    assert ours < 1.3 * theirs


def test_the_caller_s_precision_changes_nothing():
    def solve():
        spaces = (
            gw.Space.from_points(torch.tensor(box(900, k)).float(), "sqeuclidean") for k in (0, 1)
        )
        return gw.solve(*spaces, solver=gw.LowRank(5), device="cuda" if REAL else "cpu").loss

    plain = solve()
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cuda" if REAL else "cpu"):
            assert solve() == pytest.approx(plain, rel=1e-5)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


def test_running_out_of_memory_names_a_setting(monkeypatch):
    def exhausted(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 9 GiB")

    monkeypatch.setattr(_kernels, "factor", exhausted)
    with pytest.raises(MemoryError, match=r"rank.*device='cpu'"):
        gw.solve(box(50), box(50, 1), solver=gw.LowRank(3))


@pytest.mark.parametrize("parent", [torch.backends, torch.backends.cudnn])
def test_an_inherited_precision_stays_inherited(parent):
    products = torch.backends.cuda.matmul
    products.fp32_precision = "none"
    parent.fp32_precision = "tf32"
    try:
        with guarded():
            assert products.fp32_precision == "ieee"
        assert products.fp32_precision == "tf32"
    finally:
        parent.fp32_precision = "none"
    assert products.fp32_precision == "none"
