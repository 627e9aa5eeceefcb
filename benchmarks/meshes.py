"""Mesh correspondence beside pyFM. Errors are in % of the root of the area; a mirror is wrong."""

from functools import partial

import numpy as np

from . import shapes
from .bodies import LOST
from .harness import cost, isolated, needs_data, row, table, timed, verdict

SPECIES = "cat-reference", "lion-reference"


def ours(source, target, **options):
    import gwmatch as gw

    return gw.match(source.copy(), target.copy(), **options).indices


def pyfm(source, target):
    """Wave kernel descriptors, orientation weight 0.1, and ZoomOut from 30 to 80.

    It is tuned for speed: 100 eigenfunctions, every fifth descriptor, and ZoomOut in steps of 5.
    """
    from pyFM.functional import FunctionalMapping
    from pyFM.mesh import TriMesh

    sides = (
        TriMesh(np.array(mesh.vertices), np.array(mesh.faces), area_normalize=True, center=True)
        for mesh in (target, source)
    )
    model = FunctionalMapping(*sides)
    model.preprocess(n_descr=100, subsample_step=5, k_process=100, k_descr=100)
    model.fit(K=(30, 30), w_orient=0.1)
    return model.get_p2p(model.zoomout_refine(nit=10, step=5))


def measure(method, data, names, seed, subdivisions=0, smooth=False):
    pair = shapes.case(data, names, seed, subdivisions=subdivisions, smooth=smooth)
    small = shapes.case(data, ("wolf0", "wolf1"), seed, subdivisions=min(subdivisions, 1))
    method(small.source, small.target)  # loads and compiles
    return timed(lambda: method(pair.source, pair.target), pair.error)


def _title(names):
    return " to ".join(names)


@needs_data
def meshes(options):
    table("Meshes", "Pair", "gwmatch", "pyFM", "Speed-up")
    results = []
    for names in (*shapes.NINE[: 2 if options.quick else 9], SPECIES):
        both = [
            isolated(measure, method, options.data, names, options.seed) for method in (ours, pyfm)
        ]
        results.append([(run.score, run.seconds) for run in both])
        cells = (f"{run.score:.2f} in {run.seconds:.2f} s" for run in both)
        row(_title(names), *cells, f"{both[1].seconds / both[0].seconds:.1f}x")
    (error, seconds), (their_error, their_seconds) = np.mean(results[:-1], 0)
    verdict("mean error at most 1.4", f"{error:.2f}", error <= 1.4)
    verdict("at most 0.8 of pyFM's", f"{error / their_error:.2f}", error <= 0.8 * their_error)
    verdict("5x faster", f"{their_seconds / seconds:.1f}x", their_seconds >= 5 * seconds)
    (error, _), (their_error, _) = results[-1]
    verdict("cat to lion better than pyFM", f"{error:.2f}, {their_error:.2f}", error < their_error)


@needs_data
def unseen(options):
    """Ten pairs of the poses that no constant was chosen on."""
    table("Poses of a man", "Method", "Mean error", "Lost", "Median time")
    names = [(f"michael{10 + k}", f"michael{10 + (k + 3) % 10}") for k in range(10)]
    cases = [shapes.case(options.data, pair, options.seed + k) for k, pair in enumerate(names)]
    for title, method in (("gwmatch", ours), ("pyFM", pyfm)):
        method(*cases[0][:2])  # loads and compiles
        runs = [timed(partial(method, *case[:2]), case.error, once=True) for case in cases]
        errors, seconds, _ = np.transpose(runs)
        row(title, f"{errors.mean():.2f}", (errors > LOST).sum(), f"{np.median(seconds):.2f} s")


@needs_data
def poses(options):
    """Dependability. Each renumbering also takes its own seed, and odd ones swap the sides."""
    table("Every pair", "Pairs", "Runs", "Mean error", "Worst", "Above 6")
    seeds = range(options.seed, options.seed + (1 if options.quick else 5))

    def report(title, cases):
        errors = np.array([c.error(ours(*c[:2], seed=seed)) for seed, c in cases])
        row(title, len(errors), f"{errors.mean():.2f}", f"{errors.max():.2f}", (errors > 6).sum())
        return errors

    def within(**changes):
        for seed in seeds:
            for names in shapes.ALL:
                yield (
                    seed,
                    shapes.case(options.data, names[:: -1 if seed % 2 else 1], seed, **changes),
                )

    plain = report("Within a class", within())
    stretched = report("The target stretched by 20%", within(stretch=True))
    species = [("cat" + one, "lion" + other) for one in shapes.POSES for other in shapes.POSES]
    report(
        "Cat to lion, all poses",
        ((seeds[0], shapes.case(options.data, n, seeds[0])) for n in species),
    )
    verdict("none above 6", f"{plain.max():.2f}", plain.max() <= 6)
    verdict("stretched, none above 6", f"{stretched.max():.2f}", stretched.max() <= 6)
    verdict("stretched, mean at most 2.2", f"{stretched.mean():.2f}", stretched.mean() <= 2.2)


@needs_data
def large(options):
    columns = "Vertices", "Error", "Original's", "Cost", "Time / original's", "Time / pyFM's"
    table("Subdivided pairs", "Pair", *columns)
    cat, lion, centaur = (shapes.NINE[k] for k in (7, 8, 0))
    cases = (cat, 2, False), (lion, 3, False), (centaur, 3, False), (cat, 2, True)
    for names, subdivisions, smooth in cases[: 1 if options.quick else 4]:
        arguments = options.data, names, options.seed
        small, peer = (isolated(measure, method, *arguments) for method in (ours, pyfm))
        big = isolated(measure, ours, *arguments, subdivisions, smooth, patience=600)
        count = len(shapes.case(*arguments, subdivisions=subdivisions).source.vertices)
        ratios = big.seconds / small.seconds, big.seconds / peer.seconds
        errors = f"{big.score:.2f}", f"{small.score:.2f}"
        title = _title(names) + ", smoothed" * smooth
        row(title, f"{count:,}", *errors, cost(big), *(f"{ratio:.1f}" for ratio in ratios))
