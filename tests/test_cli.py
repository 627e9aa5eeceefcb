"""The command."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch
from helpers import box, moved
from test_files import CLEAN

import gwmatch as gw
from gwmatch.cli import commands, main

COMMAND = [sys.executable, "-m", "gwmatch"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs a terminal, or ulimit")


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ring = nx.cycle_graph("abcdef")
    for name, marks in (("a", "xy...."), ("b", "...yx.")):
        nx.set_node_attributes(ring, dict(zip(ring, marks)), "mark")
        nx.write_graphml(ring, f"{name}.graphml")
        Path(f"{name}.csv").write_text(
            "id,mark\n" + "".join(f"{k},{m}\n" for k, m in list(zip(ring, marks))[::-1])
        )
    Path("known.csv").write_text("source,target,confidence\na,e,1\nb,d,1\nc,,0\n")
    for k in range(3):
        np.savetxt(f"{k}.xyz", box(30 + k, k))


def as_json(capsys, line):
    assert main([*line.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "hint", ["--features mark", "--feature-files a.csv b.csv", "--anchors known.csv"]
)
def test_features_and_anchors_settle_a_ring(here, capsys, hint):
    found = as_json(capsys, f"match a.graphml b.graphml {hint}")
    assert [pair[1] for pair in found["pairs"]] == list("edcbaf") and found["conserved_edges"] == 6


def test_several_outputs(here, capsys):
    outputs = "m.csv", "m.npz", "m.graphml", "m.ply", "m.target.ply"
    summary = as_json(
        capsys, "match 0.xyz 1.xyz --mass 0.5 --plot m.svg --plot m.html -o " + " -o ".join(outputs)
    )
    assert summary["matched"] == len(gw.load("m.npz").mapping) == 15 and "pairs" not in summary
    assert [len(gw.read(name)) for name in outputs[2:]] == [61, 30, 31]


def test_distance_cluster_and_barycenter(here, capsys):
    found = as_json(capsys, "distance 0.xyz 1.xyz 2.xyz --plot heat.png")
    assert found["distances"][0][1] == gw.distance("0.xyz", "1.xyz")
    assert as_json(capsys, "cluster a.graphml -k 2")["sizes"] in ([3, 3], [4, 2])
    assert (
        main(
            [
                "barycenter",
                "0.xyz",
                "1.xyz",
                "--size",
                "9",
                "-o",
                "m.npz",
                "-o",
                "m.csv",
                "-o",
                "m.ply",
                "--plot",
                "m.png",
            ]
        )
        == 0
    )
    assert gw.distance("m.npz", gw.read("m.csv", "distances")) == 0 and len(gw.read("m.ply")) == 9


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("match a.graphml b.graphml -o m.ply", "needs up to 3 coordinates"),
        ("match a.graphml b.graphml --features size", "no attribute 'size'"),
        (
            "match a.graphml b.graphml --anchors a.csv",
            "line 2 names '.', which is not in the target",
        ),
        ("match a.graphml b.graphml --anchors known.csv -o known.csv", "one of the inputs"),
        ("match 0.xyz 1.xyz --feature-files a.csv b.csv", "7 rows for 30 points"),
        ("match . 0.xyz", "a collection"),
        ("distance 0.xyz", "two or more"),
    ],
)
def test_errors_are_one_line(here, capsys, line, cause):
    assert main(line.split()) == 1
    out, err = capsys.readouterr()
    assert not out and err.count("\n") == 1 and cause in err


def test_a_wrong_option_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["cluster", "a.csv", "-k", "many"])
    assert capsys.readouterr().err.count("\n") == 1


@posix
def test_progress_shows_on_a_terminal_only(here):
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    line = [*COMMAND, "match", "0.xyz", "1.xyz", "-o", "m.csv"]
    subprocess.run(line, stderr=theirs, check=True)
    assert b"\rrefine" in os.read(ours, 10_000)
    assert b"\r" not in subprocess.run(line, capture_output=True, check=True).stderr
    os.close(ours), os.close(theirs)


@posix
def test_a_job_past_a_memory_cap_is_refused():
    code = """
import resource, numpy as np, gwmatch as gw
x = np.random.default_rng(0).random((15_000, 3))
gw.solve(x[:99], x[:99])
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 10**9,) * 2)
for job in (
    lambda: gw.match(x, x, solver=gw.Entropic()),
    lambda: gw.match(*[np.tile(x[:, :1], (100, 1))] * 2),
    lambda: gw.pairwise_distances([x[:3]] * 20_000),
    lambda: gw.ot.exact(gw.ot.Cost.from_points(x, x)),
):
    try:
        job()
    except MemoryError as error:
        print(error)
"""
    lines = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert lines.count(" GB, but only ") == 4 and "use solver=gw.LowRank()" in lines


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
    code = "import sys, gwmatch.cli; gwmatch.cli.parser(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_card_that_torch_has_no_kernels_for_is_not_picked(here, capsys, monkeypatch):
    def ones(*shape, device=None, real=torch.ones, **options):
        if device == "cuda":
            raise torch.AcceleratorError("CUDA error: no kernel image is available")
        return real(*shape, device=device, **options)

    plain = as_json(capsys, "match 0.xyz 1.xyz")
    monkeypatch.setattr(commands, "CARD_POINTS", 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert as_json(capsys, "match 0.xyz 1.xyz")["loss"] == plain["loss"]
