"""Files as people save them, and as they get damaged."""

import gzip
import io
import struct

import anndata
import networkx as nx
import numpy as np
import pytest
import trimesh
from scipy import io as scipy_io
from scipy import sparse

import gwmatch as gw
from gwmatch import datasets
from gwmatch.cli import main
from gwmatch.files.hints import read_anchors, read_features

POINTS = [[0.5, 1.25], [2.0, -3.5], [4.0, 0.001], [7.5, 2.0]]
CLEAN = "0.5,1.25\n2,-3.5\n4,1e-3\n7.5,2\n"


def read(tmp_path, name, text, **options):
    (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return gw.read(tmp_path / name, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffX,Y\r\n" + CLEAN.replace("\n", "\r\n"),
        "Survey of 2026, north field, final\n\nx,y\n" + CLEAN + ",\n\n",
        "Survey\nx;y\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " ").replace(".", ","),
        CLEAN.replace(",", "\t"),
        "# a comment\n" + CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", ").replace("\n", ",\n"),
        "0,1\n" + CLEAN,
        "u,v\n" + CLEAN,
        ",id,x,y\n" + "".join(f"{k + 7},{k},{line}\n" for k, line in enumerate(CLEAN.split())),
        ",0,1\n" + "".join(f"{k},{line}\n" for k, line in enumerate(CLEAN.split())),
        "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    ],
)
def test_points_as_people_save_them(tmp_path, text):
    space = read(tmp_path, "points.CSV", text)
    assert space.points.tolist() == POINTS
    assert list(space.labels) == [0, 1, 2, 3]


def test_ids_stay_as_written(tmp_path):
    space = read(tmp_path, "a.csv", "x,y,ID\n1.5,2,007\n3,4,NA\n5,6,1e3\n")
    assert space.labels == ["007", "NA", "1e3"]
    assert space.points.shape == (3, 2)


@pytest.mark.parametrize(
    "text",
    [
        "5 7\n7 9\n",
        "% a comment\n5\t7\n7\t5\n7\t9\n9\t7\n",
        "\ufeffSource,Target\n5,7\n\n7,9\n",
        "My network\nleft;right\n5;7\n7;9\n",
        "from to weight\n5 7 1.0\n7 9 1.0\n",
        "Weight,Target,Source\n1,7,5\n1,9,7\n",
        ",source,target\n0,5,7\n1,7,9\n",
        ",left,right\n0,5,7\n1,7,9\n",
        "Source,Target,Type,Id\n5,7,Undirected,0\n7,9,Undirected,1\n",
        "5 7 {}\n7 9 {}\n",
        "5 7 {'kind': 'a b'}\n7 9 {'weight': np.float64(1.0)}\n",
    ],
)
def test_edges_as_people_save_them(tmp_path, text):
    space = read(tmp_path, "a.edges", text)
    assert space.labels == [5, 7, 9]
    assert space.graph.strengths.toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


def test_nodes_named_like_comments(tmp_path):
    text = "# my tags\nsource,target\nann,#ml\n#ml,#ai\n#ai,bob\nbob,ann\n"
    assert read(tmp_path, "a.csv", text).graph.strengths.nnz == 8


@pytest.mark.parametrize("corner", ["name", ""])
@pytest.mark.parametrize("names", [["a", "b", "c"], [4, 5, 6]])
def test_a_matrix_with_names(tmp_path, corner, names):
    text = "{0},{1},{2},{3}\n{1},0,1.5,2\n{2},1.5,0,3\n{3},2,3,0\n".format(corner, *names)
    space = read(tmp_path, "a.csv", text, kind="distances")
    assert space.labels == names and space.cost.dense()[1, 2] == 3


@pytest.mark.parametrize(
    "text",
    [
        "Known pairs\n,source,target\n0,2,1\n1,3,0\n",
        "sep=;\nTarget;Source\n1;2\n0;3\n",
        "2 1\n3 0\n",
    ],
)
def test_anchor_tables(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    assert read_anchors(tmp_path / "a.csv", *[gw.Space.from_points(POINTS)] * 2) == {2: 1, 3: 0}


@pytest.mark.parametrize(
    "text",
    [
        "Marks\nf,kind,id\n0.5,a,3\n9,b,0\n8,a,1\n7,a,2\n",
        ",id,f,kind\n0,3,0.5,a\n1,0,9,b\n2,1,8,a\n3,2,7,a\n",
        "3;0,5;a\n0;9;b\n1;8;a\n2;7;a\n",
        "9,b\n8,a\n7,a\n0.5,a\n",
    ],
)
def test_feature_tables(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    space = gw.Space.from_points(POINTS)
    assert read_features(path, space) == [
        [9, "b"],
        [8, "a"],
        [7, "a"],
        [0.5, "a"],
    ]
    path.write_text(text + text.splitlines()[-1])
    with pytest.raises(ValueError, match=r"a later one|5 rows"):
        read_features(path, space)


@pytest.mark.parametrize("last", ["", "7,007,1", "7,8.5,1", "7,x,1", "# done", "7,8", "1,2,nan"])
@pytest.mark.parametrize("header", ["", "Title\n\nx,y,z\n", "weight,target,source\n", "id,x,y\n"])
@pytest.mark.parametrize("kind", ["points", "edges"])
def test_long_tables_read_like_short_ones(tmp_path, monkeypatch, kind, header, last):
    rows = np.random.default_rng(0).permutation(90).reshape(-1, 3) + 10
    text = header + "".join("{},{},{}\n".format(*row) for row in rows) + last

    def outcome():
        try:
            space = read(tmp_path, "a.csv", text, kind=kind)
        except ValueError as error:
            return str(error)
        return list(space.labels), (
            space.graph.strengths.toarray() if space.graph else space.points
        ).tolist()

    short = outcome()
    monkeypatch.setattr("gwmatch.files.plain.TOP", 20)
    assert outcome() == short


def test_a_comment_can_name_the_columns(tmp_path):
    assert read(tmp_path, "a.txt", "# Nodes: 3\n# FromNodeId\tToNodeId\n5\t7\n7\t9\n").labels == [
        5,
        7,
        9,
    ]


def test_a_first_edge_that_looks_like_a_header(tmp_path):
    assert read(tmp_path, "a.edges", "node1 node2\nnode2 node3\n").labels == [
        "node1",
        "node2",
        "node3",
    ]


def test_obj_keeps_its_numbering(tmp_path):
    text = "\ufeffv 0 0 0\n  v\t1 0 0\nv 1 1 0\nv 0 1 0\nvt 0 0\nf -4/1 -3/1 -2/1 -1/1\nv 9 9 9\n"
    space = read(tmp_path, "a.obj", text)
    assert space.surface.faces.tolist() == [[0, 1, 2], [0, 2, 3]]
    assert len(space) == 5 and space.weights[4] == 0


@pytest.mark.parametrize("suffix", ["obj", "off", "ply", "glb"])
def test_meshes(tmp_path, suffix):
    mesh = datasets.mesh_pair(1).target
    mesh.export(tmp_path / f"a.{suffix}")
    space = gw.read(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(space.points, mesh.vertices, atol=1e-6)
    assert (space.surface.faces == mesh.faces).all()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xyz", "", "empty"),
        ("a.xyz", "# nothing\n", "empty"),
        ("a.xyz", "1 2 3\n4 nan 6\n", "line 2 has NaN"),
        ("a.xyz", "1 2 3\n4 5\n7 8 9\n", "line 2 has 2 values"),
        ("a.xyz", "1 2\n4 5 6\n7 8 9\n", "line 1 has 2 values"),
        ("a.xyz", "1 2 3\n4 five 6\n7 8 9\n", "line 2 has 'five'"),
        ("a.xyz", "é 1 2 3\n".encode("latin-1"), "save it as UTF-8"),
        ("a.csv", "1;2,500\n3.5;4\n", "thousands"),
        ("a.csv", "0,4\n1,2\n", "edges or points.*--as"),
        ("a.csv", "0,1.5\n1.5,0\n", "distances or points.*--as"),
        ("a.csv", "id,x\na,1.5\nb,2\nTotal,3.5\n", "line 4 is a 'Total' row"),
        ("a.csv", "id,x,y,z\na,1.5\nb,2,3,4\nc,5,6,7\n", "line 2 has 2 values"),
        ("a.edges", "from,to,weight\na,b,\nb,c,1\nc,d,2\n", "line 2 has 2 values"),
        ("a.edges", '"a\nb",c\nc,d\n', "line 1 has a quote"),
        ("a.csv", "id,x,y\na,NA,NA\nb,2.5,3\nc,5,6\n", "line 2 has 'NA'"),
        ("a.csv", "id,x,y\na,,\nb,2.5,3\nc,5,6\n", "line 2 has 1 values"),
        ("a.csv", "from,to,weight\nx,y,n/a\nb,c,1\nc,d,2\n", "line 2 has 'n/a'"),
        ("a.obj", "v 1 2\n", "line 1"),
        ("a.obj", "v 0 0 0\nf 1 2 3\n", "outside"),
        ("a.ply", "ply\nnonsense", "not a valid PLY"),
        ("a.npy", "not an array", "cannot read"),
        ("a.docx", "text", "must end in"),
    ],
)
def test_a_bad_file_is_one_clear_line(tmp_path, capsys, name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, name, text)
    assert main(["match", *[str(tmp_path / name)] * 2, "-o", str(tmp_path / "out.csv")]) == 1
    message = capsys.readouterr().err
    assert message.count("\n") == 1 and name in message
    assert not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("name", ["a.csv", "a.CSV.GZ"])
def test_encodings_and_gzip(tmp_path, name, encoding):
    data = ("Größe\r\nx;y\r\n" + CLEAN.replace(",", ";").replace(".", ",")).encode(encoding)
    assert (
        read(tmp_path, name, gzip.compress(data) if "GZ" in name else data).points.tolist()
        == POINTS
    )


CORNERS = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0.5, 0], [9, 9, 9]]


def ply(form, element, lists):
    header = f"ply\nformat {form} 1.0\nelement vertex 6\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + "property uchar red\n"
    header += (
        f"element {element} {len(lists)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    rows = [("fffB", [*x, 7]) for x in CORNERS] + [(f"B{len(k)}i", [len(k), *k]) for k in lists]
    if form == "ascii":
        return (header + "".join(" ".join(map(str, row)) + "\n" for _, row in rows)).encode()
    order = ">" if "big" in form else "<"
    return header.encode() + b"".join(struct.pack(order + code, *row) for code, row in rows)


@pytest.mark.parametrize("form", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_with_mixed_polygons_and_strips(tmp_path, form):
    space = read(tmp_path, "a.ply", ply(form, "face", [[0, 1, 2, 3], [1, 4, 2]]))
    assert space.points.tolist() == CORNERS and space.attributes["red"].tolist() == [7] * 6
    assert space.surface.faces.tolist() == [[0, 1, 2], [0, 2, 3], [1, 4, 2]]
    faces = read(
        tmp_path, "a.ply", ply(form, "tristrips", [[0, 1, 3, 2, -1, 1, 4, 2]])
    ).surface.faces
    mesh = trimesh.Trimesh(CORNERS, faces, process=False)
    assert mesh.area == pytest.approx(1.5) and len({*np.sign(mesh.face_normals[:, 2])}) == 1


@pytest.mark.parametrize("form", ["stl", "stl_ascii"])
def test_stl_is_welded(tmp_path, form):
    mesh = datasets.mesh_pair(1).target
    space = read(tmp_path, "a.stl", mesh.export(file_type=form))
    assert len(space) == len(mesh.vertices) and space.surface.faces[0].tolist() == [0, 1, 2]
    np.testing.assert_allclose(space.points[space.surface.faces], mesh.triangles, atol=1e-6)


def test_glb_parts_are_put_in_place(tmp_path):
    scene = trimesh.Scene(trimesh.creation.box())
    scene.add_geometry(
        trimesh.creation.box(), transform=trimesh.transformations.translation_matrix([5, 0, 0])
    )
    space = read(tmp_path, "a.glb", scene.export(file_type="glb"))
    assert len(space.surface.faces) == 24 and space.points[:, 0].max() == 5.5


def written(write, *values, **more):
    write(stream := io.BytesIO(), *values, **more)
    return stream.getvalue()


def network():
    graph = nx.Graph()
    graph.add_nodes_from("bacd", kind="x")
    graph.add_weighted_edges_from([("b", "a", 2.0), ("a", "c", 3.0)])
    return graph


ADJACENCY = [[0, 2, 0, 0], [2, 0, 3, 0], [0, 3, 0, 0], [0, 0, 0, 0]]
GRAPHS = {
    f"a.{ending}": written(lambda stream, write=write: write(network(), stream))
    for ending, write in {
        "graphml": nx.write_graphml,
        "gml": nx.write_gml,
        "gexf": nx.write_gexf,
        "net": nx.write_pajek,
    }.items()
} | {
    "a.mtx": written(scipy_io.mmwrite, sparse.coo_array(ADJACENCY)),
    "a.npz": written(sparse.save_npz, sparse.csr_array(ADJACENCY)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_graph_files(tmp_path, name):
    space = read(tmp_path, name, GRAPHS[name])
    assert space.graph.strengths.toarray().tolist() == ADJACENCY and not space.graph.directed
    assert list(space.labels) == {"a.mtx": [1, 2, 3, 4], "a.npz": [0, 1, 2, 3]}.get(
        name, list("bacd")
    )


def test_what_networkx_would_lose(tmp_path):
    text = '*Vertices 4\n1 "x"\n2 "x"\n*Arcs\n1 2\n*Edges\n2 3\n*Edgeslist\n4 1 2\n'
    arcs = read(tmp_path, "a.net", text).graph.strengths.toarray()
    assert arcs.tolist() == [[0, 1, 0, 1], [0, 0, 1, 1], [0, 1, 0, 0], [1, 1, 0, 0]]
    text = (
        'graph [ node [ id 5 label "é" ] node [ id 7 ] ' + "edge [ source 5 target 7 ] " * 2 + "]"
    )
    space = read(tmp_path, "a.gml", text)
    assert space.labels == [5, 7] and space.graph.strengths[0, 1] == 2
    graph = nx.Graph([(0, 1), (1, 2, {"weight": 2.0})], edge_default={"weight": 5.0})
    space = read(tmp_path, "a.graphml", written(lambda stream: nx.write_graphml(graph, stream)))
    assert space.graph.strengths[0, 1] == 5


def test_arrays_and_cells(tmp_path):
    assert read(tmp_path, "a.npz", written(np.savez, POINTS)).points.tolist() == POINTS
    assert (
        read(tmp_path, "a.npz", written(np.savez, x=POINTS, y=[1]), key="x").points.tolist()
        == POINTS
    )
    assert read(tmp_path, "a.npy", written(np.save, [[5, 7], [7, 9]]), kind="edges").labels == [
        5,
        7,
        9,
    ]
    cells = anndata.AnnData(np.ones((4, 3)), obsm={"X_pca": np.array(POINTS)})
    cells.write_h5ad(tmp_path / "a.h5ad")
    space = gw.read(tmp_path / "a.h5ad", key="X_pca")
    assert space.points.tolist() == POINTS and space.labels == list("0123")


def test_collections(tmp_path):
    for part, text in {
        "A": "1, 2\n2, 1\n3, 4\n4, 5\n",
        "graph_indicator": "1\n1\n2\n2\n2\n2\n",
        "graph_labels": "-1\n1\n",
        "node_labels": "0\n1\n0\n0\n2\n1\n",
    }.items():
        (tmp_path / f"TOY_{part}.txt").write_text(text)
    items, classes = gw.read_collection(tmp_path)
    assert [list(graph.edges) for graph in items.values()] == [[(1, 2)], [(3, 4), (4, 5)]]
    assert classes.tolist() == [-1, 1] and items[2].nodes[6] == {"label": "1"}
    assert gw.pairwise_distances(tmp_path, features="label")[0, 1] > 0
    for name in ("all/cats/a.csv", "all/dogs/b.csv"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(CLEAN)
    assert gw.read_collection(tmp_path / "all").classes.tolist() == ["cats", "dogs"]
    np.save(tmp_path / "stack.npy", [POINTS] * 3)
    assert not gw.pairwise_distances(tmp_path / "stack.npy").any()


HUGE = 4_000_000_000


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.off", f"OFF\n{HUGE} 1 0\n0 0 0\n"),
        (
            "a.ply",
            ply("binary_little_endian", "face", []).replace(b"vertex 6", b"vertex %d" % HUGE),
        ),
        ("a.stl", bytes(80) + struct.pack("<I", HUGE) + bytes(50)),
        ("a.net", f"*Vertices {HUGE}\n*Edges\n1 2\n"),
        ("a.mtx", f"%%MatrixMarket matrix coordinate pattern general\n{HUGE} {HUGE} 1\n1 2\n"),
        ("a.mtx", f"%%MatrixMarket matrix coordinate pattern general\n2 2 {HUGE}\n1 2\n"),
        (
            "a.npy",
            written(
                np.lib.format.write_array_header_1_0,
                {"descr": "|u1", "fortran_order": False, "shape": (HUGE, 1)},
            ),
        ),
    ],
    ids=lambda x: x if len(x) < 6 else "",
)
def test_a_header_that_claims_billions(tmp_path, name, data):
    with pytest.raises(ValueError, match=f"claims {HUGE:,}.*cut short"):
        read(tmp_path, name, data)


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_nothing_is_unpickled(tmp_path, name, save):
    with pytest.raises(ValueError, match="never unpickled"):
        read(tmp_path, name, written(save, np.array([{}, {}])))


SEEDS = {
    "a.csv": ("Title\nid;x;y\n" + "".join(f"p{k};{k},5;2\n" for k in range(4))).encode(),
    "a.edges": b'from,to,weight\n"a b",c,1\nc,d,2.5\nd,e,1\n',
    "a.obj": b"v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 1\nf 1/1 2/1 3/1 -1\n",
    "a.off": b"OFF\n4 1 0\n0 0 0\n1 0 0\n1 1 0\n0 1 1\n4 0 1 2 3\n",
    "a.ply": ply("ascii", "face", [[0, 1, 2, 3], [1, 4, 2]]),
    "b.ply": ply("binary_little_endian", "tristrips", [[0, 1, 3, 2], [1, 4, 2]]),
    "a.stl": trimesh.creation.box().export(file_type="stl"),
    "b.stl": trimesh.creation.box().export(file_type="stl_ascii").encode(),
    "b.net": b'*Vertices 3\n1 "a" 0.1\n*Arcs\n1 2 0.5\n*Edgeslist\n3 1 2\n*Matrix\n0 1 0\n',
    "a.npy": written(np.save, POINTS),
    "a.csv.gz": gzip.compress(CLEAN.encode(), mtime=0),
} | GRAPHS
NOISE = [*b'\n\r\t ,;"-.09e*#\x00\xff', b"nan", b"1e999", b"9" * 25, b"-1", b""]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_opens_or_is_refused_by_name(tmp_path, name, rounds=150):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(rounds):
        data = bytearray(SEEDS[name])
        for _ in range(rng.integers(1, 4)):
            at, piece = rng.integers(len(data) + 1), NOISE[rng.integers(len(NOISE))]
            data[at : at + rng.choice([0, 1, 1, 1, 5, 500])] = (
                [piece] if isinstance(piece, int) else piece
            )
        try:
            assert len(read(tmp_path, name, bytes(data))) > 0
        except (ValueError, MemoryError) as error:
            assert name in str(error), data
            refused += 1
    assert refused
