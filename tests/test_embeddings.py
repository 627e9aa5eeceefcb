"""Embeddings of the same things, modalities of any size, and single-cell data as it comes."""

import anndata
import numpy as np
import pytest
import torch
from ot import coot
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch import sizes


def vocabulary(n, seed=0):
    """Two models' views of the same words: other widths, stretches, lengths and noise."""
    rng = np.random.default_rng(seed)
    topics = rng.normal(size=(40, 32))[rng.choice(40, n, p=rng.dirichlet(np.ones(40)))]
    meaning = (
        topics + rng.normal(size=(n, 32)) * rng.uniform(0.6, 1.4, (n, 1))
    ) * 0.97 ** np.arange(32)
    views = []
    for width in (64, 48):
        frame = np.linalg.qr(rng.normal(size=(width, width)))[0][:32] * rng.uniform(
            0.7, 1.3, (32, 1)
        )
        views.append(
            (meaning @ frame + 0.2 * rng.normal(size=(n, width))) * rng.lognormal(0, 0.3, (n, 1))
        )
    return views


@pytest.fixture(scope="module")
def words():
    x, y = vocabulary(700)
    return x, y, gw.match(x[:600], y[:600][::-1])


def test_embeddings_of_the_same_things(words):
    m = words[2]
    assert np.mean(m.indices == np.arange(600)[::-1]) > 0.97 and "same things" in m.reason
    assert m.marginal_error < 1e-5 and m.confidence.mean() > 0.8


def test_new_vectors_cross_between_widths(words):
    x, y, m = words
    for carried in (m.place(x[600:]), m.transform(scale=True)(x[600:])):
        assert np.mean(cdist(carried, y, "cosine").argmin(1) == np.arange(600, 700)) > 0.9


def test_vocabularies_that_only_overlap():
    x, y = vocabulary(900, 1)
    m = gw.match(x[:800], y[100:])
    assert np.mean(m.indices[100:] == np.arange(700)) > 0.8


def test_other_words_are_not_taken_for_the_same():
    x, y = vocabulary(1000)
    assert "same things" not in gw.match(x[:500], y[500:]).reason


@pytest.mark.parametrize("noise", [0.5, 1.0])
def test_anchors_do_as_well_as_procrustes(noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 100))
    y = (x + noise * rng.normal(size=x.shape)) @ np.linalg.qr(rng.normal(size=(100, 100)))[0]
    turned = x @ orthogonal_procrustes(x[:100], y[:100])[0]
    floor = np.mean(linear_sum_assignment(cdist(turned, y))[1] == np.arange(1000))
    m = gw.match(x, y[::-1], anchors={k: 999 - k for k in range(100)})
    assert np.mean(m.indices == np.arange(1000)[::-1]) >= floor


def assays(n, seed=0):
    rng = np.random.default_rng(seed)
    time = rng.beta(1, 2.5, (n, 1))
    return time, *(
        np.sin(time * rng.normal(size=d) * 3) + 0.2 * rng.normal(size=(n, d)) for d in (30, 20)
    )


@pytest.mark.parametrize("options", [{}, {"unbalanced": 1.0}], ids=str)
def test_a_large_soft_plan_is_as_good_as_a_small_one(options, monkeypatch):
    time, x, y = assays(900)
    small = gw.match(x, y, **options)
    monkeypatch.setattr(sizes, "DENSE_COST", 400)
    large = gw.match(x, y, **options)
    assert large.coupling.form == "factored" and large.marginal_error < 1e-4
    assert abs(small.pull(time) - large.pull(time)).mean() < 0.15 * time.std()


def counts(seed, genes, depth=3.0, cells=400):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, cells, p=[0.55, 0.3, 0.15])
    rates = np.random.default_rng(len(genes)).lognormal(-1, 1, (3, len(genes)))
    table = rng.poisson(rates[kinds] * depth * rng.lognormal(0, 0.6, (cells, 1)))
    data = anndata.AnnData(csr_array(table.astype("f4")), {"kind": kinds.astype(str)})
    data.var_names = [f"g{k}" for k in genes]
    return data


def test_raw_counts_are_reduced_and_both_sides_annotated(tmp_path):
    rna, atac = counts(0, range(300)), counts(1, range(2000), depth=0.2)
    atac.X = atac.X.sign()
    m = gw.match(atac, rna)
    assert "TF-IDF" in m.stages[0].method and "log of equal totals" in m.stages[1].method
    m.save(tmp_path / "m.npz")
    gw.load(tmp_path / "m.npz").annotate(atac, "kind", target=rna)
    assert (atac.obs["gw_kind"] == atac.obs["kind"]).mean() > 0.9
    nearest = cdist(atac.obsm["X_gw"], rna.obsm["X_gw"]).argmin(1)
    assert (rna.obs["kind"].to_numpy()[nearest] == atac.obs["kind"].to_numpy()).mean() > 0.9
    assert m.pull(rna.X).shape == (400, 300)
    with pytest.raises(ValueError, match="target's AnnData"):
        m.annotate(atac, target=rna[:9])


@pytest.mark.parametrize("obsm", [None, "place"])
def test_features_are_the_genes_that_both_sides_have(obsm):
    one, other = counts(0, range(200)), counts(1, range(200))[:, ::-1][:, 50:].copy()
    for seed, side in enumerate((one, other)):
        side.obsm["place"] = np.random.default_rng(seed).random((400, 2))
    m = gw.match(one, other, obsm=obsm, features="X", alpha=0.01)
    assert (m.pull(other.obs["kind"]) == one.obs["kind"]).mean() > 0.9
    other.var_names = "other" + other.var_names
    with pytest.raises(ValueError, match="var_names"):
        gw.match(one, other, obsm=obsm, features="X")


def test_depth_does_not_decide():
    time, x, y = assays(400)
    deep = (x + 2) * np.random.default_rng(0).lognormal(0, 1, (400, 1))
    assert np.corrcoef(gw.match(deep, y).pull(time).T, time.T)[0, 1] > 0.8


@pytest.mark.parametrize("epsilon", [None, 0.01])
def test_co_optimal_transport_agrees_with_pot(epsilon):
    rng = np.random.default_rng(0)
    x, y = rng.random((30, 6)), rng.random((25, 4))
    found = gw.ot.co_optimal(x, y, epsilon=epsilon, tol=1e-10)
    P, Q = found.samples.dense(), found.features.dense()
    assert found.value == pytest.approx(np.einsum("ikjl,ij,kl", np.subtract.outer(x, y) ** 2, P, Q))
    start = {"pi_sample": P, "pi_feature": Q}
    start |= {
        "duals_sample": (np.zeros(30), np.zeros(25)),
        "duals_feature": (np.zeros(6), np.zeros(4)),
    }
    theirs = coot.co_optimal_transport(x, y, epsilon=epsilon or 0, warmstart=start, nits_ot=5000)
    np.testing.assert_allclose(theirs[1], Q, atol=1e-3)
    assert found.converged and found.value < 1.1 * coot.co_optimal_transport2(
        x, y, epsilon=0
    ) + 5 * (epsilon or 0)


def test_co_optimal_transport_unscrambles_a_table():
    x = torch.rand(20, 7, generator=torch.Generator().manual_seed(0)).double() * torch.arange(1, 8)
    y = x.flip(0, 1).requires_grad_()
    found = gw.ot.co_optimal(x, y)
    assert found.samples.dense().argmax(1).tolist() == list(range(20))[::-1]
    assert found.features.dense().argmax(1).tolist() == list(range(7))[::-1]
    assert found.value < 1e-9 and torch.autograd.grad(found.value, y)[0].abs().max() < 1e-9
