"""Collections as a whole: joint maps, reduced distances, dictionaries and the KL loss."""

import time
import warnings
from functools import partial, reduce

import numpy as np
from scipy.spatial.distance import cdist

from . import families, networks, shapes
from .bodies import LOST
from .bulk import inputs
from .harness import needs_data, row, table, timed, verdict


def _jointly(items, **options):
    import gwmatch as gw

    start = time.perf_counter()
    return gw.match_many(items, **options), f"{time.perf_counter() - start:.0f} s"


def _poses(data, seed):
    import gwmatch as gw

    meshes, truths = [], []
    for k in range(20):
        mesh, truth = shapes.load(data, f"michael{k}")
        mesh, place = shapes.shuffled(mesh, seed + k)
        meshes.append(mesh)
        truths.append(place[truth])
    joint, seconds = _jointly(meshes)

    def error(m, i, j):
        return gw.metrics.geodesic_error(meshes[j], m.indices[truths[i]], truths[j])

    pairs = [(i, (i + step) % 20) for i in range(20) for step in (3, 11)]
    together = np.array([error(joint[i, j], i, j) for i, j in pairs])
    apart = np.array([error(gw.match(meshes[i], meshes[j]), i, j) for i, j in pairs])
    cells = (f"error {x.mean():.2f}, {(x > LOST).sum()} of 40 lost" for x in (together, apart))
    row("20 poses of a man", *cells, seconds)
    return together, apart


def _yeast(data, seed):
    import gwmatch as gw

    rng = np.random.default_rng(seed)
    files = (data / f"graphs/yeast/yeast-{noise}.edges" for noise in ("05", "10", "15", "20"))
    graphs, places = zip(*(networks.shuffled(networks.load(path, 1004), rng) for path in files))
    joint, seconds = _jointly(graphs)
    cycle, cells = ((0, 1), (1, 2), (2, 0)), []
    for maps in ([joint[x] for x in cycle], [gw.match(graphs[i], graphs[j]) for i, j in cycle]):
        right = np.mean([m.indices[places[i]] == places[j] for m, (i, j) in zip(maps, cycle)])
        closed = np.mean(maps[2].indices[maps[1].indices[maps[0].indices]] == np.arange(1004))
        cells.append(f"{right:.1%} right, {closed:.0%} of cycles close")
    row("4 yeast networks", *cells, seconds)


def _placed(title, clouds, seed, features=None):
    """`clouds` share a frame. Errors are in hundredths of the diameter of them all."""
    moved = [families.moved(cloud, seed + k) for k, cloud in enumerate(clouds)]
    features = features and [table[order] for table, (_, order, _) in zip(features, moved)]
    joint, seconds = _jointly([points for points, _, _ in moved], features=features)
    back, size = moved[joint.template][2].T, np.linalg.norm(np.ptp(np.vstack(clouds), axis=0))
    errors = [
        100 * np.linalg.norm(pose(points) @ back - cloud[order], axis=1).mean() / size
        for pose, cloud, (points, order, _) in zip(joint.poses, clouds, moved)
    ]
    row(title, f"off by {np.mean(errors):.2f}%, at most {max(errors):.2f}%", "", seconds)


def _stack(data, seed):
    held = [np.load(data / f"slices/tumour-A{k}.npz") for k in (1, 2, 3)]
    genes = reduce(np.intersect1d, (each["genes"] for each in held))
    counts = (
        x["counts"][:, np.intersect1d(x["genes"], genes, return_indices=True)[1]] for x in held
    )
    features = [np.log1p(1e4 * (x / x.sum(1, keepdims=True))) for x in counts]
    _placed("3 slices of a tumour", [x["truth"].astype(float) for x in held], seed, features)


@needs_data
def joint(options):
    data, seed = options.data, options.seed
    table("Joint maps", "Items", "match_many", "Separate matches", "Time")
    together, apart = _poses(data, seed)
    _yeast(data, seed)
    _stack(data, seed)
    if not options.quick:
        scans = map(families.range_scan, sorted(data.glob("meshes/range-scans/*.npz")))
        _placed("10 range scans", list(scans), seed)
    means = f"{together.mean():.3f}, {apart.mean():.3f}"
    verdict("a lower error than separate matches", means, together.mean() < apart.mean())
    verdict("no pair lost", f"worst {together.max():.1f}", together.max() <= LOST)


@needs_data
def reduced(options):
    """The 1,000 meshes are capod's, each stretched in its own way."""
    import gwmatch as gw

    paths = sorted((options.data / "collections/capod").glob("*/*.obj"))
    classes = np.array([path.parent.name for path in paths])
    gw.pairwise_distances(paths[:3], size=100)
    table("From files to distances", "size", "Nearest neighbour right", "Time")

    def right(matrix):
        return np.mean(classes[(matrix + np.diag(np.full(72, np.inf))).argmin(1)] == classes)

    for size in (40, 100):
        run = timed(lambda size=size: gw.pairwise_distances(paths, size=size), right)
        row(size, f"{run.score:.1%}", f"{run.seconds:.1f} s")
    verdict("72 meshes in 10 s", f"{run.seconds:.1f} s", run.seconds <= 10)
    if options.quick:
        return
    import trimesh

    meshes = [trimesh.load_mesh(path) for path in paths]
    stretches = np.random.default_rng(options.seed).uniform(0.9, 1.1, (1000, 3))
    many = [meshes[k % 72].copy().apply_scale(by) for k, by in enumerate(stretches)]
    for size, count in ((40, 1000), (100, 200)):
        run = timed(partial(gw.pairwise_distances, many[:count], size=size), len, once=True)
        seconds, how = run.seconds * (1000 / count) ** 2, f", scaled from {count}" * (count < 1000)
        verdict(f"1,000 meshes at size={size} in 300 s", f"{seconds:.0f} s{how}", seconds <= 300)


def _mean(solve, pairs):
    return np.mean([solve(*pair) for pair in pairs])


@needs_data
def variants(options):
    """The KL loss and dictionaries, beside POT's."""
    import ot

    import gwmatch as gw

    warnings.simplefilter("ignore")
    rng = np.random.default_rng(options.seed)
    table("Beside POT", "Task", "gwmatch", "POT", "Speed-up")

    def compare(title, ours, theirs):
        ours()
        runs = [timed(call, float) for call in (ours, theirs)]
        cells = (f"loss {run.score:.4g} in {run.seconds:.3g} s" for run in runs)
        row(title, *cells, f"{runs[1].seconds / runs[0].seconds:.1f}x")

    def kl(A, B):
        return gw.distance(*map(gw.Space.from_matrix, (A, B)), loss="kl") ** 2

    for n in (30, 100, 400):
        pairs = [[1 + cdist(x, x) for x in rng.random((2, n, 3)) * [3, 2, 1]] for _ in range(8)]
        solvers = kl, partial(ot.gromov.gromov_wasserstein2, loss_fun="kl_loss")
        compare(f"KL loss, 8 pairs of {n} points", *(partial(_mean, f, pairs) for f in solvers))
    costs = inputs(options.data, "mutag", options.seed)[1][:60]
    spaces = list(map(gw.Space.from_matrix, costs))

    def theirs():
        atoms = ot.gromov.gromov_wasserstein_dictionary_learning(
            costs, 4, 12, random_state=0, verbose=False
        )[0]
        return np.mean([ot.gromov.gromov_wasserstein_linear_unmixing(C, atoms)[3] for C in costs])

    compare("4 atoms for 60 molecules", lambda: gw.dictionary(spaces, 4, 12).loss, theirs)
