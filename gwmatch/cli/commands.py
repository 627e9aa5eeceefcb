"""From arguments to library calls, and from results to files and a summary."""

from __future__ import annotations

import json
import sys
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch

import gwmatch as gw

from .._progress import is_watched, passed, stages
from ..api.inputs import EdgeOptions, as_space, measured
from ..files.collections import is_collection
from ..files.hints import read_anchors, read_features
from ..files.writing import check_output, write_matrix
from ..space import Space

CARD_POINTS = 200_000  # smaller jobs would not repay starting a card


def _read(args: Namespace, collections: bool = False) -> tuple[list[str], list[Space]]:
    keys = args.key.split(",") if args.key else [None]
    if len(keys) not in (1, len(args.files)):
        raise ValueError(f"--key needs one name, or one for each of the {len(args.files)} files")
    edges = EdgeOptions(
        weighted=not args.unweighted, length="weight" if args.lengths else None, strength=None
    )
    options: dict[str, Any] = {"ids": args.ids, "directed": args.directed, **edges}
    named = []
    for path, key in zip(args.files, keys * len(args.files)):
        if collections and is_collection(Path(path)):
            items = gw.read_collection(path, args.kind, **options).items
            named += [
                (str(Path(path, str(k))), as_space(x, f"{path} {k}", edges))
                for k, x in items.items()
            ]
        else:
            named.append((path, gw.read(path, args.kind, key=key or None, **options)))
    for path in args.output:  # a folder's files are known only now
        check_output(path, [Path(path).suffix.lower()], [space.path for _, space in named])
    passed("read")
    return [name for name, _ in named], [measured(x, args.metric, name) for name, x in named]


def _card_works() -> bool:
    """Torch also reports a card that it has no kernels for, or that is full."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.cuda.is_available() and bool(torch.ones(1, device="cuda"))
    except RuntimeError:
        return False


def _options(args: Namespace, large: bool, *names: str) -> dict[str, Any]:
    device = args.device or ("cuda" if large and _card_works() else None)
    return {name: getattr(args, name) for name in ("seed", *names)} | {"device": device}


def _is_large(spaces: Sequence[Space]) -> bool:
    return all(space.kind == "points" and len(space) >= CARD_POINTS for space in spaces)


def _check_shapes(args: Namespace, source: Space, target: Space) -> None:
    """Whether the inputs can be written in the forms that are asked for."""
    for name in map(str.lower, args.output):
        shown = target if name[:-4].endswith(".target") else source
        if name.endswith(".ply"):
            from ..results.saving import check_ply

            check_ply(shown)
        elif name.endswith(".obj"):
            from ..results.textured import check_obj

            check_obj(source)
            check_obj(target)


def _deliver(
    args: Namespace,
    save: Callable[[Any], Any],
    plot: Callable[[str], Any],
    lines: list[str],
    summary: dict[str, Any],
    result: Callable[[], dict[str, Any]],
) -> None:
    for path in args.output or [sys.stdout] * (not args.json):
        save(path)
    for path in args.plot:
        plot(path)
    if args.json:
        print(json.dumps(summary | ({} if args.output else result()), default=lambda x: x.tolist()))
    else:
        written = [f"wrote {', '.join(paths)}"] if (paths := args.output + args.plot) else []
        print(*lines, *written, sep="\n", file=sys.stderr)


def match(args: Namespace) -> None:
    from ..results.saving import candidate_rows, save_candidates

    if args.candidates is not None and not 1 <= args.candidates <= 1000:
        raise ValueError("--candidates must be from 1 to 1000")
    if args.features and args.feature_files:
        raise ValueError("give --features or --feature-files, not both")
    with stages(is_watched()):
        names, (source, target) = _read(args)
        _check_shapes(args, source, target)
        features = args.features
        if args.feature_files:
            features = tuple(map(read_features, args.feature_files, (source, target)))
        anchors = args.anchors and read_anchors(args.anchors, source, target)
        options = _options(
            args, _is_large([source, target]), "alpha", "relax", "mass", "unbalanced", "one_to_one"
        )
        m = gw.match(
            source,
            target,
            features=features,
            anchors=anchors,
            similarity=args.similarity,
            **options,
        )
        summary = {
            "source": {"file": names[0], "kind": source.kind, "points": len(source)},
            "target": {"file": names[1], "kind": target.kind, "points": len(target)},
            "reason": m.reason,
            "matched": int((m.indices >= 0).sum()),
            "reliability": m.reliability,
            "advice": m.advice,
            "mean_confidence": float(m.confidence.mean()),
            **{
                name: getattr(m, name)
                for name in ("strategy", "conserved_edges", "loss", "converged", "ambiguous")
            },
            "seconds": sum(stage.seconds for stage in m.stages),
        }

    def pairs() -> dict[str, Any]:
        rows = zip(source.labels, m.confidence.tolist())
        found = {"pairs": [[label, m.mapping.get(label), round(sure, 4)] for label, sure in rows]}
        if args.candidates:
            found["candidates"] = list(map(list, candidate_rows(m, args.candidates)))
        return found

    def save(path: Any) -> None:
        if args.candidates and (path is sys.stdout or str(path).lower().endswith(".csv")):
            save_candidates(m, args.candidates, path)
        else:
            m.save(path)

    lines = [f"{source} to {target}", str(m).replace("as anchors", "with --anchors")]
    lines += [f"Matched as {m.reason}."] * (";" in (m.reason or ""))
    _deliver(args, save, lambda path: m.plot(path, color=args.color), lines, summary, pairs)


def match_many(args: Namespace) -> None:
    names, spaces = _read(args, collections=True)
    if args.merged:
        check_output(args.merged, [".ply"], [space.path for space in spaces])
        if any(space.points is None or space.points.shape[1] > 3 for space in spaces):
            raise ValueError("--merged needs meshes, scans or slices")
    options = _options(args, False, "template", "features", "alpha", "checkpoint")
    with nullcontext() if args.scheduler is None else _client(args.scheduler) as executor:
        joint = gw.match_many(_by_name(names, spaces), executor=executor, **options)
    summary = {"names": names, "template": joint.template, "reliability": joint.reliability}
    _deliver(
        args,
        lambda path: joint.save(path, names),
        lambda path: None,
        [str(joint)],
        summary,
        lambda: {"indices": joint.indices},
    )
    if args.merged:
        Space.from_points(joint.merged()).save(args.merged)


def cluster(args: Namespace) -> None:
    with stages(is_watched()):
        (space,) = _read(args)[1]
        _check_shapes(args, space, space)
        found = gw.cluster(space, args.k, **_options(args, _is_large([space])))

    def groups() -> dict[str, Any]:
        return {"clusters": list(zip(space.labels, found.labels.tolist()))}

    summary = {
        "points": len(space),
        "sizes": found.sizes,
        "loss": found.loss,
        "converged": found.converged,
    }
    _deliver(args, found.save, found.plot, [str(space), str(found)], summary, groups)


def distance(args: Namespace) -> None:
    names, spaces = _read(args, collections=True)
    if (n := len(spaces)) < 2:
        raise ValueError("distance needs two or more files")
    options = _options(args, False, "features", "alpha", "normalize", "checkpoint", "size")
    with nullcontext() if args.scheduler is None else _client(args.scheduler) as executor:
        matrix = gw.pairwise_distances(_by_name(names, spaces), executor=executor, **options)

    def save(path: Any) -> None:
        if n == 2 and path is sys.stdout:
            return print(matrix[0, 1])
        write_matrix(path, names, matrix)

    values = matrix[np.triu(np.ones((n, n), bool), 1)]
    summary = {"items": n, "least": values.min(), "mean": values.mean(), "most": values.max()}
    lines = [
        "{items:,} items; distances from {least:.4g} to {most:.4g}, mean {mean:.4g}".format(
            **summary
        )
    ]
    _deliver(
        args,
        save,
        lambda path: gw.plot_distances(matrix, names, path),
        lines,
        summary,
        lambda: {"names": names, "distances": matrix},
    )


def barycenter(args: Namespace) -> None:
    with stages(is_watched()):
        items = _by_name(*_read(args, collections=True))
        mean = gw.barycenter(
            items, args.size, **_options(args, False, "features", "alpha", "normalize")
        )

    def plot(path: str) -> None:
        from ..results.pictures.shapes import draw_space

        draw_space(mean, path)

    lines, summary = (
        [f"{mean}, the mean of {len(items):,} inputs"],
        {"items": len(items), "points": len(mean)},
    )
    _deliver(args, mean.save, plot, lines, summary, lambda: {"distances": mean.cost.dense()})


def demo(args: Namespace) -> None:
    from .demo import run

    args.folder.mkdir(parents=True, exist_ok=True)
    run(args.folder)


def _by_name(names: list[str], spaces: list[Space]) -> Any:
    """So that errors name a file, unless one is given twice."""
    return dict(zip(names, spaces)) if len({*names}) == len(names) else spaces


def _client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs the package distributed") from None
    return Client(address, set_as_default=False)
