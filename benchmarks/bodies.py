"""Human bodies, parts and point surfaces, on meshes that no constant was chosen on."""

import time
from itertools import permutations

import numpy as np

from . import shapes
from .harness import needs_data, row, table, verdict

MEN = [f"michael{k}" for k in range(10, 20)], [f"man{k}" for k in (5, 6, 7)]
HUMANS = [pair for names in MEN for pair in permutations(names, 2)]
APES = [(f"gorilla{k}", f"man{j}") for k in (3, 4, 5) for j in range(3, 8)]
KINDS = "one piece", "all pieces", "holes"
LOST = 10


def _report(title, cases, as_points=False):
    import gwmatch as gw

    runs = []
    for case in cases:
        start = time.perf_counter()
        m = gw.match(*(gw.Space.from_mesh(x.vertices) if as_points else x for x in case[:2]))
        runs.append((time.perf_counter() - start, case.error(m.indices), m.ambiguous))
    seconds, errors, ambiguous = np.transpose(runs)
    figures = f"{errors.mean():.2f}", f"{errors.max():.1f}", (errors > LOST).sum()
    row(title, len(errors), *figures, int(ambiguous.sum()), f"{np.median(seconds):.2f} s")
    return errors


def _folded(case):
    """The share of warped triangles that face against the target under their corners."""
    import gwmatch as gw

    m, faces = gw.match(*case[:2]), case.source.faces
    first, second, third = m.warp()[faces.T]
    under = case.target.face_normals[m.barycentric().faces[faces]].sum(1)
    return np.mean((np.cross(second - first, third - first) * under).sum(1) <= 0)


@needs_data
def bodies(options):
    def cases(pairs):
        listed = pairs[:: 5 if options.quick else 1]
        return [shapes.case(options.data, x, options.seed + k) for k, x in enumerate(listed)]

    table("Bodies", "Pairs", "Runs", "Mean error", "Worst", "Lost", "Ambiguous", "Median time")
    humans = _report("Between poses of a man", cases(HUMANS))
    apes = _report("Gorilla to man", cases(APES))
    points = _report("Poses given as points", cases(HUMANS[::5]), as_points=True)
    parts = []
    for first, kind in enumerate(KINDS):
        wholes = enumerate(cases(HUMANS[first::5]))
        cuts = (
            shapes.cut(x, 0.4 + k % 4 / 10, 3 * k + first + options.seed, kind) for k, x in wholes
        )
        parts += [*_report(f"A cut of 40% to 70%, {kind}", cuts)]
    folded = max(map(_folded, cases([(f"cat{x}", f"lion{x}") for x in shapes.POSES])))
    placed, ratio = np.mean(np.less(parts, LOST)), points.mean() / humans.mean()
    verdict("no human lost", f"worst {humans.max():.1f}", humans.max() <= LOST)
    verdict("humans, mean at most 2.2", f"{humans.mean():.2f}", humans.mean() <= 2.2)
    verdict("gorilla to man, mean at most 10", f"{apes.mean():.2f}", apes.mean() <= 10)
    verdict("90% of parts placed", f"{placed:.0%}", placed >= 0.9)
    verdict("points within twice the meshes' error", f"{ratio:.2f}x", ratio <= 2)
    verdict("cat warped to lion, under 1% folded", f"at most {folded:.2%}", folded < 0.01)
