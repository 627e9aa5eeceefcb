"""The command line: arguments to library calls. Heavy imports wait until they are needed."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from . import __version__
from .files.writing import check_output, spreadsheet_text, writing_csv

EXAMPLES = """examples:
  gwmatch demo
  gwmatch match old.edges new.edges -o nodes.csv
  gwmatch match pose1.obj pose2.obj -o vertices.csv --plot poses.png
  gwmatch match a.csv b.csv --as points -o rows.csv
  gwmatch distance shapes/*.obj -o distances.csv --checkpoint run.npz
  gwmatch cluster network.edges -k 5 -o groups.csv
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

    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("-o", "--output", metavar="CSV", help="default: standard output")
    kinds = "points", "surface", "edges", "distances"
    shared.add_argument("--as", dest="kind", choices=kinds, help="what the tables hold")
    shared.add_argument("--directed", action="store_true", help="edges run from first to second")
    weights = shared.add_mutually_exclusive_group()
    weights.add_argument("--unweighted", action="store_true", help="ignore edge weights")
    weights.add_argument("--lengths", action="store_true", help="edge weights are lengths")
    shared.add_argument("--seed", type=int, default=0)
    shared.add_argument("--device", help="a torch device; default: cpu")

    def command(run: Callable, purpose: str) -> argparse.ArgumentParser:
        made = commands.add_parser(run.__name__[1:], help=purpose, parents=[shared])
        made.set_defaults(run=run)
        return made

    match = command(_match, "find each source point's partner in the target")
    match.add_argument("source", help="a mesh (OBJ, OFF, PLY), points (XYZ, CSV, NPY) or edge list")
    match.add_argument("target", help="the same for the other side")
    parts = match.add_mutually_exclusive_group()
    parts.add_argument("--relax", choices=("source", "target"), help="the side that is the whole")
    parts.add_argument("--mass", type=float, help="the share of the source to match")
    parts.add_argument("--unbalanced", type=float, metavar="RHO", help="the price of reweighting")

    distance = command(_distance, "the distances between all pairs of files")
    distance.add_argument("files", nargs="+", metavar="FILE")
    distance.add_argument("--normalize", action="store_true", help="ignore size")
    distance.add_argument("--checkpoint", metavar="FILE", help="save here, and resume from it")
    distance.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to run on")

    cluster = command(_cluster, "cut a graph, mesh or cloud into groups")
    cluster.add_argument("file")
    cluster.add_argument("-k", type=int, required=True, help="how many groups")
    for drawn in (match, cluster):
        drawn.add_argument("--plot", metavar="PNG", help="also save a picture (PNG, SVG or PDF)")

    demo = commands.add_parser("demo", help="match a built-in graph, mesh and cloud pair")
    demo.set_defaults(run=_demo)
    demo.add_argument("-o", "--output", metavar="FOLDER", default="gwmatch-demo", type=Path)
    return parser


def _read(args: argparse.Namespace, inputs: Sequence[str]) -> list[Any]:
    """The outputs are checked first, so that no work is lost to them."""
    pictures = getattr(args, "plot", None), [".png", ".svg", ".pdf"]
    for path, suffixes in ((args.output, [".csv"]), pictures):
        if path is not None:
            check_output(path, suffixes, inputs)
    from . import read

    options = {
        "directed": args.directed,
        "weighted": not args.unweighted,
        "length": "weight" if args.lengths else None,
    }
    return [read(path, args.kind, **options) for path in inputs]


def _deliver(args: argparse.Namespace, result: Any, title: str) -> None:
    result.save(args.output or sys.stdout)
    if args.plot is not None:
        result.plot(args.plot)
    print(f"{title}\n{result}", file=sys.stderr)


def _match(args: argparse.Namespace) -> None:
    source, target = _read(args, [args.source, args.target])
    from . import match

    parts = {name: getattr(args, name) for name in ("relax", "mass", "unbalanced")}
    result = match(source, target, **parts, seed=args.seed, device=args.device)
    _deliver(args, result, f"{source} to {target}")


def _cluster(args: argparse.Namespace) -> None:
    (space,) = _read(args, [args.file])
    from . import cluster

    _deliver(args, cluster(space, args.k, seed=args.seed, device=args.device), str(space))


def _distance(args: argparse.Namespace) -> None:
    if len(args.files) < 2:
        raise ValueError("distance needs two or more files")
    spaces = _read(args, args.files)
    from . import pairwise_distances

    options = {name: getattr(args, name) for name in ("normalize", "checkpoint", "seed", "device")}
    with nullcontext() if args.scheduler is None else _client(args.scheduler) as executor:
        matrix = pairwise_distances(spaces, executor=executor, **options).tolist()
    if len(spaces) == 2 and args.output is None:
        return print(matrix[0][1])
    names = list(map(spreadsheet_text, args.files))
    with writing_csv(args.output or sys.stdout) as writer:
        writer.writerow(["name", *names])
        writer.writerows([name, *row] for name, row in zip(names, matrix))


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask: install gwmatch[dask]") from None
    return Client(address, set_as_default=False)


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
