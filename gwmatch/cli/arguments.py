"""What the command takes."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import NoReturn

from .. import __version__
from ..files.writing import PICTURES, RESULTS, check_output

COMMANDS = {
    "match": (
        "find each source point's partner in the target",
        "pose1.obj pose2.obj -o vertices.csv --plot poses.html",
        "old.graphml new.graphml --features type --anchors known.csv -o nodes.csv",
        "part.ply whole.ply --relax target -o part.coloured.ply -o all.npz",
        "atac.h5ad rna.h5ad --key X_lsi,X_pca --unbalanced 0.3 --json",
    ),
    "match-many": (
        "consistent maps among many files",
        "bodies/*.obj -o vertices.csv",
        "scans/*.ply --template 0 --merged whole.ply",
    ),
    "distance": (
        "the distances between all pairs of files",
        "shapes/*.obj -o distances.csv --plot heat.png --checkpoint run.npz",
        "MUTAG/ --features label -o distances.csv",
    ),
    "cluster": (
        "cut a graph, mesh or cloud into groups",
        "network.edges -k 5 -o groups.csv --plot groups.png",
    ),
    "barycenter": ("average several inputs into one", "shapes/*.off --size 200 -o mean.ply"),
    "demo": ("match a built-in graph, mesh and cloud pair", ""),
}
FILES = """files:
  meshes   OBJ, PLY, OFF, STL, GLB
  graphs   edge lists, GraphML, GML, GEXF, Pajek, Matrix Market, SWC
  tables   XYZ, CSV, TSV, TXT, NPY, NPZ, h5ad
Any of them may be gzipped."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"gwmatch: error: {message}; see {self.prog} --help\n")


def _epilog(*examples: tuple[str, str]) -> str:
    lines = (f"  gwmatch {name} {rest}".rstrip() for name, rest in examples)
    return "\n".join(["examples:", *lines, "", FILES])


def parser() -> Parser:
    main = Parser(
        prog="gwmatch",
        description="Match graphs, meshes and point clouds with Gromov-Wasserstein transport.",
        epilog=_epilog(*((name, texts[1]) for name, texts in COMMANDS.items())),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    main.add_argument("--version", action="version", version=f"gwmatch {__version__}")
    group = main.add_subparsers(required=True, metavar="command", dest="command")
    match, joint, distance, cluster, barycenter, demo = (
        group.add_parser(
            name,
            help=purpose,
            description=f"{purpose.capitalize()}.",
            epilog=_epilog(*((name, example) for example in examples)),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for name, (purpose, *examples) in COMMANDS.items()
    )
    demo.add_argument("-o", "--output", dest="folder", default="gwmatch-demo", type=Path)

    match.add_argument("files", nargs=2, metavar="FILE", help="the source, then the target")
    cluster.add_argument("files", nargs=1, metavar="FILE")
    for many in (joint, distance, barycenter):
        many.add_argument("files", nargs="+", metavar="FILE", help="files, folders or TU data sets")
    for command in (match, joint, distance, cluster, barycenter):
        forms = (
            "CSV" if command in (joint, distance) else "CSV, NPZ, GraphML or PLY; may be repeated"
        )
        forms = forms.replace(" or PLY", ", PLY or OBJ") if command is match else forms
        add = command.add_argument
        add(
            "-o",
            "--output",
            action="append",
            default=[],
            metavar="FILE",
            help=f"{forms}; default: CSV on standard output",
        )
        if command is not joint:
            kinds_of_plot = "PNG, SVG or PDF" + ", or HTML" * (command is not distance)
            add("--plot", action="append", default=[], metavar="FILE", help=kinds_of_plot)
        add("--json", action="store_true", help="print the summary, and without -o the result")

    match.add_argument(
        "--anchors", metavar="FILE", help="known pairs: a source and a target a line"
    )
    match.add_argument(
        "--similarity", metavar="FILE", help="likely pairs: a source, a target and a score a line"
    )
    parts = match.add_mutually_exclusive_group()
    parts.add_argument("--relax", choices=("source", "target"), help="the side that is the whole")
    parts.add_argument("--mass", type=float, help="the share of the source to match")
    parts.add_argument("--unbalanced", type=float, metavar="RHO", help="the price of reweighting")
    match.add_argument(
        "--one-to-one",
        action=argparse.BooleanOptionalAction,
        help="default: for graphs, and clouds of one size",
    )
    match.add_argument(
        "--candidates", type=int, metavar="K", help="list so many partners for each point"
    )
    match.add_argument(
        "--color", metavar="NAME", help="for --plot: partner, confidence, side or an attribute"
    )
    joint.set_defaults(plot=[])
    joint.add_argument("--template", type=int, help="its position, from 0; default: the largest")
    joint.add_argument(
        "--merged", metavar="FILE", help="a PLY of all points, each file in its pose"
    )
    for many in (joint, distance):
        many.add_argument("--checkpoint", metavar="FILE", help="save here, and resume from it")
        many.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")
    distance.add_argument("--size", type=int, help="first reduce each file to so many points")
    cluster.add_argument("-k", type=int, help="how many groups; a graph can do without")
    barycenter.add_argument("--size", type=int, default=100, help="its points; default: 100")
    for many in (distance, barycenter):
        many.add_argument("--normalize", action="store_true", help="ignore size")
    for fused in (match, joint, distance, barycenter):
        fused.add_argument("--features", metavar="NAME", help="a node attribute to compare too")
        fused.add_argument(
            "--alpha",
            type=float,
            default=None if fused in (match, joint) else 0.5,
            help="the weight of structure against features; default: 0.5",
        )
    match.add_argument("--feature-files", nargs=2, metavar="FILE", help="or a table for each side")

    for command in (match, joint, distance, cluster, barycenter):
        reading = command.add_argument_group("reading")
        kinds = "points", "surface", "edges", "distances"
        reading.add_argument("--as", dest="kind", choices=kinds, help="what the tables hold")
        reading.add_argument(
            "--key", help="an NPZ array, h5ad obsm or graph; commas part one for each file"
        )
        reading.add_argument(
            "--ids",
            action=argparse.BooleanOptionalAction,
            help="whether a table's first column holds ids; default: by its header",
        )
        reading.add_argument("--metric", help="for points: cosine, correlation, knn and others")
        reading.add_argument(
            "--directed", action="store_true", help="edges run from first to second"
        )
        weights = reading.add_mutually_exclusive_group()
        weights.add_argument("--unweighted", action="store_true", help="ignore edge weights")
        weights.add_argument("--lengths", action="store_true", help="edge weights are lengths")
        command.add_argument("--seed", type=int, default=0)
        command.add_argument("--device", help="default: a CUDA card for large jobs, or else cpu")
    return main


def check_outputs(args: argparse.Namespace) -> None:
    """Before any work, so that none is lost to them."""
    if args.command == "demo":
        return
    extra = [getattr(args, name, None) for name in ("anchors", "similarity", "checkpoint")]
    inputs = [*args.files, *extra, *(getattr(args, "feature_files", None) or ())]
    plain = args.command in ("distance", "match-many")
    for paths, endings in (
        (args.output, RESULTS[: 1 if plain else 5 if args.command == "match" else 4]),
        (args.plot, PICTURES[: 4 - plain]),
        (filter(None, [getattr(args, "merged", None)]), [".ply"]),
    ):
        for path in paths:
            check_output(path, endings, inputs)
