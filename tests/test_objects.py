"""Objects of pandas, AnnData and torch-geometric mean here what they mean at home."""

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
import trimesh
from helpers import box
from scipy import sparse
from scipy.spatial import Delaunay
from torch_geometric.data import Data
from torch_geometric.transforms import ToSparseTensor

import gwmatch as gw
from gwmatch.api.inputs import PLAIN_EDGES, as_space

PATH = torch.tensor([[0, 1], [1, 2]])
NAMES = [f"p{k}" for k in range(40)]


def costs(data):
    return as_space(data, "data", PLAIN_EDGES).cost.dense()


@pytest.fixture(scope="module")
def named():
    frame = pd.DataFrame(box(), index=NAMES)
    return frame, gw.match(frame, frame.iloc[::-1])


@pytest.fixture(scope="module")
def soft():
    return gw.match(box(60), box(47, 1))


def test_one_number_for_each_edge_is_its_weight():
    assert costs(Data(edge_index=PATH, edge_attr=torch.tensor([2.0, 3]), num_nodes=3))[0, 2] == 5
    assert costs(Data(edge_index=PATH, edge_attr=torch.rand(2, 4), num_nodes=3))[0, 2] == 2
    typed = Data(edge_index=PATH, edge_attr=torch.tensor([2, 3]), num_nodes=3)
    with pytest.raises(ValueError, match="weights or types"):
        costs(typed)
    assert gw.Space.from_graph(typed, length="edge_attr").cost.dense()[0, 2] == 5
    assert gw.match(typed, typed, edge_labels="edge_attr").indices.tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
def test_edges_held_as_a_sparse_tensor():
    data = Data(edge_index=PATH, edge_weight=torch.tensor([2.0, 3]), pos=torch.rand(4, 3))
    assert torch.equal(costs(ToSparseTensor()(data)), costs(data))


def test_tetrahedra_are_not_quadrilaterals():
    cells = torch.from_numpy(Delaunay(x := box()).simplices).long()
    with pytest.raises(ValueError, match="tetrahedra"):
        costs(Data(pos=torch.from_numpy(x), face=cells.T))
    quads = [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
    cube = gw.Space.from_mesh(trimesh.creation.box().vertices, quads)
    assert cube.surface.unit == pytest.approx(6**0.5)


@pytest.mark.parametrize("wrap", [pd.Categorical, lambda x: pd.Series(x, dtype="category")])
def test_integer_categories_are_voted_on(soft, wrap):
    values = 10 * np.random.default_rng(0).integers(4, size=47)
    assert soft.pull(wrap(values)).tolist() == soft.pull(values, labels=True).tolist()


def test_integer_categories_are_not_measured():
    x, codes = box(12), np.arange(12) % 3

    def apart(wrap):
        return gw.distance(x, x, features=(wrap(100 * codes), wrap(100 * codes[::-1])))

    words = apart(lambda values: values.astype(str))
    assert apart(pd.Categorical) == pytest.approx(words, rel=0.05)
    assert apart(lambda values: pd.DataFrame({"a": pd.Categorical(values)})) == apart(
        pd.Categorical
    )
    frame = pd.DataFrame({"x": x[:, 0], "y": x[:, 1], "kind": pd.Categorical(codes)})
    assert gw.match(frame, frame, features="kind").source.points.shape == (12, 2)


def test_a_series_goes_by_its_index(named):
    frame, m = named
    shuffled = frame.sample(frac=1, random_state=0)
    np.testing.assert_allclose(m.pull(shuffled[0]), frame[0], atol=1e-6)
    np.testing.assert_allclose(m.push(shuffled), frame.iloc[::-1], atol=1e-6)
    assert m.transfer_labels(pd.Series(shuffled.index, shuffled.index))[0].tolist() == NAMES
    assert gw.distance(frame, frame, features=(frame[0], shuffled[0])) < 1e-6
    weights = gw.Space.from_points(frame, labels=NAMES, weights=shuffled[0]).weights
    np.testing.assert_allclose(weights, frame[0] / frame[0].sum())
    with pytest.raises(ValueError, match="lacks 'p3'"):
        m.pull(frame[0].rename({"p3": "other"}))


def test_a_reordered_series_for_points_without_names(soft):
    with pytest.raises(ValueError, match="by position or by their index"):
        soft.pull(pd.Series(np.arange(47.0)).iloc[::-1])


@pytest.mark.parametrize("wrap", [list, pd.Categorical, lambda x: pd.array(x, "string")])
@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_missing_label_is_no_class(named, gap, wrap):
    labels = wrap([gap, "a", "b", "a"] * 10)
    found = named[1].transfer_labels(labels)
    assert found.classes.tolist() == ["a", "b"]
    assert found.labels.tolist()[-4:] == ["a", "b", "a", None]
    with pytest.raises(ValueError, match="missing"):
        gw.match(box(), box(), features=(labels, labels))


def test_annotate_keeps_categories():
    source, target = anndata.AnnData(box()), anndata.AnnData(box())
    target.obs["stage"] = pd.Categorical([3, 1, None, 3] * 10, [3, 2, 1], ordered=True)
    target.obs["kind"] = list("ab") * 20
    gw.match(source, target).annotate(source, ["stage", "kind"])
    pd.testing.assert_series_equal(source.obs["gw_stage"], target.obs["stage"], check_names=False)
    assert source.obs["gw_kind"].tolist() == target.obs["kind"].tolist()
    source.obs.index = ["same"] * 40
    with pytest.raises(ValueError, match="obs_names_make_unique"):
        gw.match(source, target)


@pytest.mark.filterwarnings("ignore:.*[Ss]parse")
@pytest.mark.parametrize(
    "wrap",
    [
        sparse.csr_array,
        sparse.coo_matrix,
        lambda x: torch.tensor(x).to_sparse(),
        lambda x: torch.tensor(x).bfloat16(),
    ],
)
def test_sparse_and_narrow_values(soft, wrap):
    marks = np.eye(4)[np.arange(47) % 4]
    x, features = box(47), (wrap(marks), wrap(marks[::-1].copy()))
    assert gw.distance(x, x, features=features) == gw.distance(x, x, features=(marks, marks[::-1]))
    assert gw.match(x, x[::-1], features=features).indices.tolist() == [*range(47)][::-1]
    np.testing.assert_allclose(
        torch.as_tensor(soft.pull(wrap(marks))).float(), soft.pull(marks), atol=0.01
    )


@pytest.mark.parametrize("tracked", [False, True])
def test_tensors_give_a_tensor_in_any_mode(tracked):
    x, y = (torch.tensor(box(20, seed), requires_grad=tracked) for seed in (0, 1))
    with torch.no_grad():
        value = gw.distance(x, y)
    assert value.dtype == torch.float64 and value.item() == gw.distance(box(20), box(20, 1))


@pytest.mark.skipif(torch.accelerator.is_available(), reason="card 0 exists")
def test_device_0_is_not_the_cpu():
    with pytest.raises(ValueError, match="device 0"):
        gw.match(box(), box(), device=0)
    with pytest.raises(ValueError, match="device 0"):
        gw.ot.exact(box(), device=0)
