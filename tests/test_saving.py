"""Saved results, and pictures."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
import trimesh
from helpers import box, moved, shuffled
from matplotlib.image import imread
from scipy import sparse
from scipy.spatial.distance import cdist

import gwmatch as gw
from gwmatch.datasets import mesh_pair


def odd_graph():
    labels = [1, "1", (2, ("a", None)), 2.5, "=é\x01", np.int64(7)]
    graph = nx.DiGraph()
    graph.add_nodes_from(
        (label, {"kind": "ab"[k % 2], "at": [k, 1.5]}) for k, label in enumerate(labels)
    )
    graph.add_weighted_edges_from(zip(labels, labels[1:], range(1, 6)))
    return graph


def ring():
    angles = np.arange(12) * np.pi / 6
    return np.c_[np.cos(angles), np.sin(angles), 0 * angles]


MATCHES = {
    "graphs": lambda: gw.match(odd_graph(), shuffled(odd_graph()), features="kind"),
    "meshes": lambda: gw.match(*mesh_pair(2)[:2]),
    "surfaces": lambda: gw.match(*(gw.Space.from_mesh(x.vertices) for x in mesh_pair(2)[:2])),
    "tensors": lambda: gw.match(
        torch.tensor(box()).float(), torch.tensor(box(50)).float(), mass=0.5
    ),
    "ambiguous": lambda: gw.match(ring(), ring()),
    "factored": lambda: gw.match(box(), box(), metric="knn", solver=gw.LowRank(4), refine=False),
    "function": lambda: gw.match(box(), box(), metric=lambda x, y: cdist(x, y) ** 0.5),
    "matrices": lambda: gw.match(
        gw.Space.from_matrix(cdist(box(), box(40, 1))), gw.Space.from_matrix(sparse.eye(9))
    ),
}


@pytest.fixture(scope="module", params=MATCHES)
def m(request):
    return MATCHES[request.param]()


def assert_same_space(old, new):
    assert repr(old) == repr(new) and list(old.labels) == list(new.labels)
    assert torch.equal(old.weights, new.weights) and torch.equal(old.cost.dense(), new.cost.dense())


def test_a_matching_opens_whole(m, tmp_path):
    m.save(tmp_path / "m.npz")
    gw.load(tmp_path / "m.npz").save(tmp_path / "again.npz")
    back = gw.load(tmp_path / "again.npz")
    assert len(back.alternatives) == len(m.alternatives)
    for old, new in zip((m, *m.alternatives), (back, *back.alternatives)):
        assert (repr(old), old.mapping, old.stages) == (repr(new), new.mapping, new.stages)
        assert type(old.indices) is type(new.indices) and (old.confidence == new.confidence).all()
        assert (old.coupling.dense() == new.coupling.dense()).all()
    assert nx.utils.graphs_equal(m.to_networkx(), back.to_networkx())
    assert_same_space(m.source, back.source), assert_same_space(m.target, back.target)
    if m.source.graph:
        assert back.source.values("kind", "").tolist() == list("ababab")
    elif m.source.points is not None:
        assert back.transform().residual == m.transform().residual


def test_other_results_open_whole(tmp_path):
    path = tmp_path / "r.npz"
    (old := gw.solve(box(), box(), solver=gw.LowRank(3))).save(path)
    assert repr(gw.load(path)) == repr(old) and (gw.load(path).coupling.g == old.coupling.g).all()
    (old := gw.cluster(nx.karate_club_graph(), 2)).save(path)
    assert repr(gw.load(path)) == repr(old) and (gw.load(path).memberships == old.memberships).all()
    (old := gw.barycenter([odd_graph()] * 2, 4, features="kind")).save(path)
    assert_same_space(old, gw.read(path))
    assert gw.load(path).attributes["kind"].tolist() == old.attributes["kind"].tolist()


def test_files_of_format_1_open():
    folder = Path(__file__).parent / "format1"
    m = gw.load(folder / "graphs.npz")
    assert m.mapping == {x: x for x in odd_graph()} and m.conserved_edges == 5
    assert gw.load(folder / "ambiguous.npz").alternatives[0].loss < 1e-9
    assert gw.load(folder / "mesh-groups.npz").space.kind == "mesh"


def test_what_cannot_be_saved_or_loaded_harms_nothing(tmp_path):
    np.savez(path := tmp_path / "m.npz", gwmatch=np.frombuffer(b'{"format": 99}', np.uint8))
    with pytest.raises(ValueError, match="labels must be"):
        gw.match(*[nx.path_graph([frozenset("a"), 1])] * 2).save(path)
    with pytest.raises(ValueError, match="newer gwmatch"):
        gw.load(path)
    np.savetxt(source := tmp_path / "a.csv", box())
    with pytest.raises(ValueError, match="one of the inputs"):
        gw.match(source, box()).save(source)
    assert len(gw.read(source)) == 40 and len(list(tmp_path.iterdir())) == 2


def test_graphml_keeps_labels_apart(tmp_path):
    MATCHES["graphs"]().save(tmp_path / "m.graphml")
    graph = nx.read_graphml(tmp_path / "m.graphml")
    pairs = [
        [graph.nodes[k]["label"] for k in ends]
        for *ends, kind in graph.edges(data="kind")
        if kind == "match"
    ]
    assert len(graph) == 12 and len(pairs) == 6 and all(u == v for u, v in pairs)


def test_ply_carries_the_target_s_colours(tmp_path):
    mesh = mesh_pair(2).source
    mesh.visual.vertex_colors = np.random.default_rng(0).integers(256, size=(len(mesh.vertices), 3))
    mesh.export(tmp_path / "painted.ply")
    plain = trimesh.Trimesh(mesh.vertices + 5e6, mesh.faces, process=False)
    (m := gw.match(plain, tmp_path / "painted.ply")).save(tmp_path / "m.ply")
    back = trimesh.load(tmp_path / "m.ply", process=False)
    assert (back.vertices == plain.vertices).all() and (back.faces == plain.faces).all()
    assert (back.visual.vertex_colors == mesh.visual.vertex_colors[m.indices]).all()


@pytest.mark.parametrize("kind", ["match", "plan", "convergence"])
def test_pictures_are_not_blank(m, kind, tmp_path):
    m.plot(tmp_path / "m.png", kind)
    assert imread(tmp_path / "m.png")[..., :3].std() > 0.02


def test_a_sharp_plan_is_drawn_as_a_diagonal():
    image = gw.match(box(500), moved(box(500))[0]).plot(kind="plan").axes[0].images[0].get_array()
    assert np.trace(image) > 0.99


def test_a_heat_map_groups_items_and_keeps_names_as_text(tmp_path):
    x = np.array([[0], [9], [1], [8]])
    figure = gw.plot_distances(cdist(x, x), ["$\\a$", "b", "c", "d"], tmp_path / "heat.png")
    names = [label.get_text() for label in figure.axes[0].get_xticklabels()]
    assert abs(names.index("b") - names.index("d")) == 1 and "$\\a$" in names
