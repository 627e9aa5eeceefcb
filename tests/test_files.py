"""Files and the command."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from helpers import box, moved

import gwmatch as gw
from gwmatch import datasets
from gwmatch.cli import main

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
    ],
)
def test_edges_as_people_save_them(tmp_path, text):
    space = read(tmp_path, "a.edges", text)
    assert space.labels == [5, 7, 9]
    assert space.graph.strengths.toarray().tolist() == [[0, 1, 0], [1, 0, 1], [0, 1, 0]]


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


@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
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
        ("a.xyz", "1 2 3\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", "1;2,500\n3.5;4\n", "thousands"),
        ("a.csv", "0,4\n1,2\n", "edges or points.*--as"),
        ("a.csv", "0,1.5\n1.5,0\n", "distances or points.*--as"),
        ("a.csv", "id,x\na,1.5\nb,2\nTotal,3.5\n", "line 4 is a 'Total' row"),
        ("a.csv", "id,x,y,z\na,1.5\nb,2,3,4\nc,5,6,7\n", "line 2 has 2 values"),
        ("a.edges", "from,to,weight\na,b,\nb,c,1\nc,d,2\n", "line 2 has 2 values"),
        ("a.edges", '"a\nb",c\nc,d\n', "line 1 has a quote"),
        ("a.edges", "a b -1\n", "negative"),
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


def test_the_command_from_another_folder(tmp_path):
    y, truth = moved(x := box(100))
    np.savetxt(tmp_path / "a.xyz", x)
    np.save(tmp_path / "b.npy", y)
    command = [sys.executable, "-m", "gwmatch", "match", "a.xyz", "b.npy", "-o", "out.csv"]
    subprocess.run([*command, "--plot", "out.png"], cwd=tmp_path, check=True)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["source", "target", "confidence"]
    assert [(int(i), int(j)) for i, j, _ in rows] == list(enumerate(truth))
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("output", ["a.csv", "missing/out.csv", "out.xlsx"])
def test_a_bad_output_is_refused_and_nothing_is_lost(tmp_path, capsys, output):
    (source := tmp_path / "a.csv").write_text(CLEAN)
    assert main(["match", str(source), str(source), "-o", str(tmp_path / output)]) == 1
    assert "cannot write" in capsys.readouterr().err
    assert source.read_text() == CLEAN


def test_a_missing_file(tmp_path, capsys):
    assert main(["match", str(tmp_path / "gone.xyz"), "b.xyz"]) == 1
    assert "gone.xyz: No such file" in capsys.readouterr().err


def test_labels_stay_text_in_a_spreadsheet(tmp_path, capsys):
    (path := tmp_path / "a.edges").write_text('"=1+1","b, c"\n"b, c",d\nd,e\nd,f\n')
    assert main(["match", str(path), str(path)]) == 0
    rows = list(csv.reader(capsys.readouterr().out.splitlines()))
    assert [row[:2] for row in rows[1:3]] == [["'=1+1", "'=1+1"], ["b, c", "b, c"]]


def test_demo(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0
    lines = capsys.readouterr().out.splitlines()[1:]
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "cloud.png",
        "graph.png",
        "mesh.png",
    ]
    assert [float(line.split()[3].rstrip("%")) > 95 for line in lines] == [True] * 3


def test_help_does_not_import_torch():
    code = "import sys, gwmatch.cli; gwmatch.cli._parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
