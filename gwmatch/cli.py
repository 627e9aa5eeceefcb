"""The command line: arguments to library calls. Heavy imports wait until they are needed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from . import __version__
from .files.writing import check_output

EXAMPLES = """examples:
  gwmatch demo
  gwmatch match old.edges new.edges -o nodes.csv
  gwmatch match pose1.obj pose2.obj -o vertices.csv --plot poses.png
  gwmatch match a.csv b.csv --as points -o rows.csv
"""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gwmatch",
        description="Match graphs, meshes and point clouds with Gromov-Wasserstein transport.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"gwmatch {__version__}")
    commands = parser.add_subparsers(required=True, metavar="command")

    match = commands.add_parser("match", help="find each source point's partner in the target")
    match.set_defaults(run=_match)
    match.add_argument("source", help="a mesh (OBJ, OFF, PLY), points (XYZ, CSV, NPY) or edge list")
    match.add_argument("target", help="the same for the other side")
    match.add_argument("-o", "--output", metavar="CSV", help="default: standard output")
    match.add_argument("--plot", metavar="PNG", help="also save a picture (PNG, SVG or PDF)")
    kinds = "points", "surface", "edges", "distances"
    match.add_argument("--as", dest="kind", choices=kinds, help="what the tables hold")
    match.add_argument("--directed", action="store_true", help="edges run from first to second")
    weights = match.add_mutually_exclusive_group()
    weights.add_argument("--unweighted", action="store_true", help="ignore edge weights")
    weights.add_argument("--lengths", action="store_true", help="edge weights are lengths")
    parts = match.add_mutually_exclusive_group()
    parts.add_argument("--relax", choices=("source", "target"), help="the side that is the whole")
    parts.add_argument("--mass", type=float, help="the share of the source to match")
    parts.add_argument("--unbalanced", type=float, metavar="RHO", help="the price of reweighting")
    match.add_argument("--seed", type=int, default=0)
    match.add_argument("--device", help="a torch device; default: cpu")

    demo = commands.add_parser("demo", help="match a built-in graph, mesh and cloud pair")
    demo.set_defaults(run=_demo)
    demo.add_argument("-o", "--output", metavar="FOLDER", default="gwmatch-demo", type=Path)
    return parser


def _match(args: argparse.Namespace) -> None:
    inputs = args.source, args.target
    for path, suffixes in ((args.output, [".csv"]), (args.plot, [".png", ".svg", ".pdf"])):
        if path is not None:
            check_output(path, suffixes, inputs)
    from . import match, read

    options = {
        "directed": args.directed,
        "weighted": not args.unweighted,
        "length": "weight" if args.lengths else None,
    }
    source, target = (read(path, args.kind, **options) for path in inputs)
    parts = {name: getattr(args, name) for name in ("relax", "mass", "unbalanced")}
    result = match(source, target, **parts, seed=args.seed, device=args.device)
    result.save(sys.stdout if args.output is None else args.output)
    if args.plot is not None:
        result.plot(args.plot)
    print(f"{source} to {target}\n{result}", file=sys.stderr)


def _demo(args: argparse.Namespace) -> None:
    args.output.mkdir(parents=True, exist_ok=True)
    from .demo import run

    run(args.output)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    try:
        args.run(args)
    except KeyboardInterrupt:
        return 130
    except (ValueError, OSError, MemoryError, FloatingPointError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        print("gwmatch: error:", " ".join(message.split()) or "out of memory", file=sys.stderr)
        return 1
    return 0
