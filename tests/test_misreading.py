"""Files that could be taken for something else: each gives its right value, or names the doubt."""

import struct

import numpy as np
import pytest
from scipy import io as scipy_io
from test_files import read

import gwmatch as gw
from gwmatch.cli import main

XY = np.random.default_rng(0).random((6, 2)).round(3) + 0.0001
IDS = [104, 17, 230, 5, 61, 99]


def table(header, *columns, separator=","):
    rows = [header.split(",")] if header else []
    return "".join(separator.join(map(str, row)) + "\n" for row in [*rows, *zip(*columns)])


def arcs(space):
    found = space.graph.strengths.tocoo()
    pairs = zip(found.row, found.col, found.data)
    names, both = space.labels, space.graph.directed
    return {(names[u], names[v]): w for u, v, w in pairs if both or u <= v}


@pytest.mark.parametrize(
    "name", ["PointID", "cell", "Spot No", "pointid", "#", "Sample", "whatever"]
)
def test_whole_numbers_beside_x_and_y_are_ids(tmp_path, name):
    space = read(tmp_path, "a.csv", table(f'"{name}",x,y', IDS, *XY.T))
    assert space.labels == IDS and space.points.tolist() == XY.tolist()


def test_ids_may_come_last(tmp_path):
    space = read(tmp_path, "a.csv", table("PC1,PC2,CellID", *XY.T, IDS))
    assert space.labels == IDS and space.points.tolist() == XY.tolist()


@pytest.mark.parametrize("header", ["", "year,rain,sun"])
def test_whole_numbers_that_could_be_either(tmp_path, header):
    text = table(header, IDS, *XY.T)
    with pytest.raises(ValueError, match=r"ids or a coordinate.*--ids"):
        read(tmp_path, "a.csv", text)
    assert read(tmp_path, "a.csv", text, ids=True).labels == IDS
    assert read(tmp_path, "a.csv", text, ids=False).points[:, 0].tolist() == IDS
    assert main(["match", *[str(tmp_path / "a.csv")] * 2, "--ids"]) == 0


def test_a_whole_x_is_a_coordinate(tmp_path):
    assert read(tmp_path, "a.csv", table("x,y,z", IDS, *XY.T)).points[:, 0].tolist() == IDS


@pytest.mark.parametrize("classes", [list("ababca"), [0, 1, 0, 1, 2, 0]])
def test_a_column_of_classes_is_an_attribute(tmp_path, classes):
    for text in (
        table("x,y,label", *XY.T, classes),
        table("label,x,y", classes, *XY.T),
        table("id,label,x,y", IDS, classes, *XY.T),
    ):
        space = read(tmp_path, "a.csv", text)
        assert space.points.tolist() == XY.tolist()
        assert space.attributes["label"].tolist() == list(map(str, classes))
        assert gw.match(space, space, features="label").indices.tolist() == [*range(6)]


@pytest.mark.parametrize("separator", ", \t;")
@pytest.mark.parametrize("header", ["id,x,y", ""])
@pytest.mark.parametrize("names", ["a #12 b %c d e", "#a #b #c #d #e #f", "#a b c d e #f"])
def test_labels_that_begin_like_comments(tmp_path, names, header, separator):
    text = table(header, names.split(), *XY.T, separator=separator)
    space = read(tmp_path, "a.csv", f"# made today\n{text}# two, more, words\n#end\n")
    assert space.labels == names.split()


def test_rows_that_are_commented_out(tmp_path):
    assert len(read(tmp_path, "a.csv", table("x,y", *XY.T) + "#1.5,2.5\n")) == 6
    assert len(read(tmp_path, "a.edges", "#from to\n1 2\n#2 3\n3 4\n")) == 4


def test_hashtags_as_nodes(tmp_path):
    space = read(tmp_path, "a.csv", "source,target\n#maps,u1\n#cats,u9\nu1,u2\nu2,u3\n")
    assert space.labels == ["#maps", "u1", "#cats", "u9", "u2", "u3"]
    assert len(read(tmp_path, "a.edges", "#maps u1\nu1 u2\n")) == 3
    with pytest.raises(ValueError, match="line 1 could be a comment or an edge"):
        read(tmp_path, "a.edges", "#maps u9\nu1 u2\n")


@pytest.mark.parametrize("header", ["# id x y", "#id x y", "//id x y"])
def test_a_header_in_a_comment(tmp_path, header):
    text = header + "\n" + table("", IDS, *XY.T, separator=" ")
    assert read(tmp_path, "a.txt", text).labels == IDS


@pytest.mark.parametrize("title", ["", "water", 'Lattice="1 0 0" a 5" rod', "# step 1"])
@pytest.mark.parametrize("atoms", [["O", "H", "H"], ["8", "1", "1"]])
def test_a_molecule(tmp_path, atoms, title):
    x = [[0, 0, 0.12], [0, 0.76, -0.47], [0, -0.76, -0.47]]
    text = f"3\n{title}\n" + table("", atoms, *zip(*x), separator="  ")
    space = read(tmp_path, "a.xyz", text)
    assert space.points.tolist() == x and space.attributes["element"].tolist() == atoms
    with pytest.raises(ValueError, match="several frames"):
        read(tmp_path, "a.xyz", text * 2)
    with pytest.raises(ValueError, match="promises 4 atoms"):
        read(tmp_path, "a.xyz", "4" + text[1:])


def test_atomic_numbers_without_a_count(tmp_path):
    with pytest.raises(ValueError, match="atomic numbers or x"):
        read(tmp_path, "a.xyz", table("", [6, 6, 1, 1, 1, 1], *XY.T, XY[:, 0], separator=" "))


@pytest.mark.parametrize(
    ("attribute", "weight"),
    [("weight 5e-05", 5e-5), ("weight 1E+3", 1000), ("Weight 2.5e-1", 0.25), ("value 7", 7)],
)
def test_gml_weights(tmp_path, attribute, weight):
    nodes = 'node [ id 0 label "1e5" ] node [ id 1 label "b" ]'
    space = read(tmp_path, "a.gml", f"graph [ {nodes} edge [ source 0 target 1 {attribute} ] ]")
    assert arcs(space) == {("1e5", "b"): weight}


NETWORK = '*Network one\n*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n*Edges\n1 2\n2 3\n'


def test_pajek_with_two_modes(tmp_path):
    space = read(tmp_path, "a.net", "*Vertices 5 2\n*Matrix\n1 1 0\n0 2\n1\n")
    assert arcs(space) == {(1, 3): 1, (1, 4): 1, (2, 4): 2, (2, 5): 1}


def test_a_pajek_project(tmp_path):
    text = NETWORK + "*Partition p\n*Vertices 3\n1\n1\n2\n*Vector v\n*Vertices 3\n0.5\n1\n2\n"
    assert arcs(read(tmp_path, "a.paj", text)) == {("a", "b"): 1, ("b", "c"): 1}
    text += "*Network two\n*Vertices 2\n*Arcs\n2 1\n"
    with pytest.raises(ValueError, match=r"\['one', 'two'\].*--key"):
        read(tmp_path, "a.paj", text)
    assert arcs(read(tmp_path, "a.paj", text, key="two")) == {(2, 1): 1}


@pytest.mark.parametrize(
    "text",
    [
        NETWORK.partition('3 "c"')[0],
        NETWORK.partition("ges")[0],
        NETWORK[:-2],
        "*Vertices 3\n*Matrix\n0 1 0\n1 0 1\n",
        "*Vertices 3\n*Edges\n1 2 0.5\n2 3 0.5\n1 3",
    ],
)
def test_pajek_cut_short(tmp_path, text):
    with pytest.raises(ValueError, match=r"cut short|not .*valid"):
        read(tmp_path, "a.net", text)


def graphml(body):
    key = '<key id="w" for="all" attr.name="Weight" attr.type="double"><default>4</default></key>'
    return f'<graphml xmlns="http://graphml.graphdrawing.org/xmlns">{key}{body}</graphml>'


def test_graphml(tmp_path):
    inner = '<graph><node id="b"/><node id="c"/><edge source="b" target="c"/></graph>'
    edge = '<edge source="a" target="b"><data key="w">2</data></edge>'
    first = f'<graph id="G" edgedefault="undirected"><node id="a">{inner}</node>{edge}</graph>'
    assert arcs(read(tmp_path, "a.graphml", graphml(first))) == {("a", "b"): 2, ("b", "c"): 4}
    text = graphml(first + '<graph id="H"><node id="z"/></graph>')
    with pytest.raises(ValueError, match=r"\['G', 'H'\].*--key"):
        read(tmp_path, "a.graphml", text)
    assert read(tmp_path, "a.graphml", text, key="H").labels == ["z"]


@pytest.mark.parametrize("version", ["1.1draft", "1.2", "1.2draft", "1.3"])
@pytest.mark.parametrize("host", ["gexf.net", "www.gexf.net"])
def test_gexf_namespaces(tmp_path, host, version):
    nodes = '<nodes><node id="a"/><node id="b"/></nodes>'
    edges = '<edges><edge id="0" source="a" target="b" weight="3"/></edges>'
    text = f'<gexf xmlns="http://{host}/{version}"><graph>{nodes}{edges}</graph></gexf>'
    assert arcs(read(tmp_path, "a.gexf", text)) == {("a", "b"): 3}


def test_a_stored_zero_is_no_edge(tmp_path):
    text = "%%MatrixMarket matrix coordinate real symmetric\n3 3 3\n2 1 1\n3 2 1\n3 1 0\n"
    space = read(tmp_path, "a.mtx", text)
    same = gw.Space.from_graph(scipy_io.mmread(tmp_path / "a.mtx", spmatrix=False))
    assert space.cost.dense().tolist() == same.cost.dense().tolist()
    assert space.cost.dense()[0, 2] == 2


@pytest.mark.parametrize(
    ("text", "strength"),
    [("a b 1\nb a 2\n", 3), ("a b 1\na b 2\n", 3), ("a b 2\nb a 2\n", 2), ("a b\nb a\nb c\n", 1)],
)
def test_an_edge_listed_twice(tmp_path, text, strength):
    assert arcs(read(tmp_path, "a.edges", text))["a", "b"] == strength


CORNERS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_ply_with_its_vertices_last(tmp_path):
    header = (
        "ply\nformat binary_little_endian 1.0\nelement face 1\n"
        "property list uchar int vertex_indices\nelement camera 1\nproperty float zoom\n"
        "element vertex 4\nproperty float x\nproperty float y\nproperty float z\nend_header\n"
    )
    body = struct.pack("<B3if12f", 3, 0, 1, 2, 9.0, *np.ravel(CORNERS))
    assert read(tmp_path, "a.ply", header.encode() + body).points.tolist() == CORNERS


@pytest.mark.parametrize("top", [b"# from D:\\scans\\\n", b"# cr\xe9\xe9\n", b"mtllib D:\\\n"])
def test_obj_comments(tmp_path, top):
    body = b"v 0 0 0\nv 1 0 0 # \\\nv 0 \\\n1 0\nv 0 0 1\nf 1 2 3\nf 1 2 4\n"
    assert read(tmp_path, "a.obj", top + body).points.tolist() == CORNERS


def test_a_neuron(tmp_path):
    text = "# traced\n1 1 0 0 0 5 -1\n2 3 3 4 0 1 1\n7 3 3 4 12 1 2\n4 2 -1 0 0 1 1\n"
    space = read(tmp_path, "a.swc", text)
    assert space.kind == "graph" and space.labels == [1, 2, 7, 4]
    assert space.cost.dense()[2].tolist() == [17, 12, 0, 18]
    assert space.points[2].tolist() == [3, 4, 12]
    m = gw.match(space, space, features="type")
    assert m.mapping == {k: k for k in space.labels}
    m.save(tmp_path / "m.npz")
    assert gw.load(tmp_path / "m.npz").source.cost.dense()[2, 0] == 17
    with pytest.raises(ValueError, match="line 4 names the parent 9"):
        read(tmp_path, "a.swc", text.replace("1 2\n", "1 9\n"))


def test_a_row_of_units_is_not_the_header(tmp_path):
    text = table("PointID,x,y", IDS, *XY.T).replace("y\n", "y\n,mm,mm\n")
    assert read(tmp_path, "a.csv", text).points.tolist() == XY.tolist()


def test_a_bad_value_beside_a_hashtag_is_reported(tmp_path):
    with pytest.raises(ValueError, match="line 2 has 'n/a'"):
        read(tmp_path, "a.csv", "source,target,weight\n#maps,ann,n/a\nann,bob,2\nbob,cy,1\n")
