"""Pictures show a wrong match as wrong, and results show themselves."""

from dataclasses import replace

import matplotlib
import networkx as nx
import numpy as np
import pytest
import torch
import trimesh
from helpers import box
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from scipy.spatial.transform import Rotation

import gwmatch as gw
from gwmatch.results.pictures import layouts, shapes
from gwmatch.results.pictures.colours import pattern


def broken_share(axes):
    (lines,) = (x for x in axes.collections if isinstance(x, LineCollection))
    return np.isclose(lines.get_colors()[:, :3], to_rgb(shapes.BROKEN)).all(1).mean()


def test_a_wrong_alignment_has_as_many_red_edges_as_it_breaks():
    source, target, _ = gw.datasets.graph_pair(150)
    right = gw.match(source, target)
    wrong = replace(right, indices=np.roll(right.indices, 1))
    for m in (right, wrong):
        kept = np.mean([target.has_edge(m.indices[u], m.indices[v]) for u, v in source.edges])
        assert broken_share(m.plot().axes[0]) == pytest.approx(1 - kept)
    assert broken_share(wrong.plot().axes[1]) > 0.8 > 0.02 > broken_share(right.plot().axes[1])


def test_unrelated_graphs_are_drawn_as_doubtful():
    figure = gw.match(*(nx.gnm_random_graph(80, 300, seed) for seed in (0, 1))).plot()
    assert figure.get_supxlabel().startswith("Doubtful")
    assert figure.axes[-1].get_ylabel() == "confidence"


def test_a_large_signed_graph_is_drawn():
    graph = gw.datasets.graph_pair(600).source
    nx.set_edge_attributes(graph, {edge: (-1) ** sum(edge) for edge in graph.edges}, "weight")
    assert broken_share(gw.match(graph, graph).plot().axes[0]) == 0


def animal():
    """With four legs along -y, and a mirror symmetry in x."""
    mesh = trimesh.creation.icosphere(4)
    legs = np.array([(x, -1, z) for x in (-0.6, 0.6) for z in (-0.7, 0.7)]) / 1.36
    reach = np.exp(40 * (mesh.vertices @ legs.T - 1))
    mesh.vertices = mesh.vertices * [0.8, 0.6, 1.5] + reach.sum(1)[:, None] * [0, -1.5, 0]
    return mesh, reach.argmax(0)


def test_left_and_right_limbs_have_different_colours():
    mesh, feet = animal()
    colours = pattern(gw.Space.from_mesh(mesh))[feet]
    assert min(np.linalg.norm(colours[i] - colours[j]) for i in range(4) for j in range(i)) > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_a_shape_stands_on_its_feet_and_is_not_mirrored(seed):
    mesh, feet = animal()
    turned = Rotation.random(rng=seed).apply(np.array(mesh.vertices))
    x = layouts.layout(gw.Space.from_mesh(turned, mesh.faces))
    assert (x[feet, 1] < x[:, 1].min() + 0.15 * np.ptp(x[:, 1])).all()
    assert np.linalg.det(np.linalg.lstsq(turned - turned.mean(0), x)[0]) == pytest.approx(1)


@pytest.fixture(scope="module")
def cells():
    rng = np.random.default_rng(0)
    kinds = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    x = 4 * rng.normal(size=(3, 12))[kinds] + rng.normal(size=(300, 12))
    return gw.match(x, x[:, ::-1].copy()), np.array(["$B", "NK", "T"])[kinds]


def test_cells_share_one_view(cells, tmp_path):
    m, kinds = cells
    for color, names in ((None, ["source", "target"]), ((kinds, kinds), ["$B", "NK", "T"])):
        figure = m.plot(tmp_path / "cells.png", color=color)
        assert len(figure.axes) == 1
        assert [text.get_text() for text in figure.legends[0].texts] == names
        there, here = (np.sort(x.get_offsets(), 0) for x in figure.axes[0].collections)
        np.testing.assert_allclose(here, there, atol=1e-4)


def test_a_wrong_one_to_one_map_of_embeddings_shrinks_to_a_blot():
    x, y = np.random.default_rng(0).normal(size=(2, 400, 12))
    right, shuffle = gw.match(x, x[:, ::-1].copy()), gw.match(y, y[::-1].copy())
    wrong = replace(shuffle, source=right.source, target=right.target)
    for m, (least, most) in ((right, (0.99, 1.01)), (wrong, (0, 0.3))):
        there, here = (np.std(dots.get_offsets()) for dots in m.plot().axes[0].collections)
        assert least < here / there < most


@pytest.mark.parametrize("color", ["colour", ([1], [2]), 3])
def test_bad_colours_are_refused(cells, color):
    with pytest.raises(ValueError, match="color must"):
        cells[0].plot(color=color)


def test_results_show_themselves():
    m, half = gw.match(box(), box()), torch.tensor(box()).bfloat16()
    for result in (m, gw.match(half, half), gw.cluster(box(), 2)):
        assert f"<pre>{type(result).__name__}(" in (shown := result._repr_html_())
        assert "data:image/png;base64,iVBOR" in shown
    assert m.plot()._repr_png_().startswith(b"\x89PNG")


def test_show_hands_the_figure_to_pyplot(monkeypatch):
    matplotlib.use("agg")
    from matplotlib import pyplot

    figure, shown = gw.match(box(), box()).plot(), []
    assert not pyplot.get_fignums()
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gcf()))
    figure.show()
    pyplot.close(figure)
    assert shown == [figure]
