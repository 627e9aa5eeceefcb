"""Scans of unknown overlap, beside Open3D; and tissue slices, beside POT's fused GW."""

import time
from itertools import permutations

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from . import families, rooms
from .harness import isolated, needs_data, row, table, verdict

ROOMS = range(100, 130)


def _ours(x, y):
    import gwmatch as gw

    return gw.match(x, y).transform().rotation


def _open3d(x, y):
    """FPFH, RANSAC and point-to-plane ICP as in its tutorial; a voxel is a 16th of the radius."""
    import open3d

    tools, near = open3d.pipelines.registration, open3d.geometry.KDTreeSearchParamHybrid
    voxel = np.sqrt(x.var(0).sum()) / 16
    clouds = [open3d.geometry.PointCloud(open3d.utility.Vector3dVector(side)) for side in (x, y)]
    thinned = [cloud.voxel_down_sample(voxel) for cloud in clouds]
    for cloud in (*thinned, clouds[1]):
        cloud.estimate_normals(near(2 * voxel, 30))
    features = [tools.compute_fpfh_feature(cloud, near(5 * voxel, 100)) for cloud in thinned]
    checks = [
        tools.CorrespondenceCheckerBasedOnEdgeLength(0.9),
        tools.CorrespondenceCheckerBasedOnDistance(1.5 * voxel),
    ]
    rough = tools.registration_ransac_based_on_feature_matching(
        *thinned,
        *features,
        mutual_filter=True,
        max_correspondence_distance=1.5 * voxel,
        checkers=checks,
        criteria=tools.RANSACConvergenceCriteria(100_000, 0.999),
    )
    planes = tools.TransformationEstimationPointToPlane()
    fine = tools.registration_icp(*clouds, 0.4 * voxel, rough.transformation, planes)
    return np.array(fine.transformation)[:3, :3]


def _registered(method, kind, data, seed):
    if kind == "rooms":
        pairs = [p for p in map(rooms.scans, ROOMS) if len(families.seen(*p)) > 0.3 * len(p[0])]
    else:
        pairs = [pair.make.args for pair in families.scans(data)]
    rng, runs = np.random.default_rng(seed), []
    for x, y in (pairs[0], *pairs):  # the first run compiles
        turn = Rotation.random(random_state=rng)
        target, start = turn.apply(rng.permutation(y)), time.perf_counter()
        found = Rotation.from_matrix(method(x, target))
        runs.append((np.degrees((found * turn.inv()).magnitude()), time.perf_counter() - start))
    return np.transpose(runs[1:])


@needs_data
def overlaps(options):
    table("Scans that overlap by over 30%", "Scans", "Method", "Within 2 degrees", "Median time")
    for kind in ("bunny", "rooms"):
        results = []
        for name, method in (("gwmatch", _ours), ("Open3D", _open3d)):
            arguments = method, kind, options.data, options.seed
            errors, seconds = isolated(_registered, *arguments, patience=600)
            results.append(((errors < 2).sum(), np.median(seconds)))
            row(kind, name, f"{results[-1][0]} of {len(errors)}", f"{results[-1][1]:.2f} s")
        (right, seconds), (theirs, their_seconds) = results
        met = right > theirs and 2 * seconds <= their_seconds
        verdict(f"{kind}: more right, in half the time", f"{their_seconds / seconds:.1f}x", met)


def _match_slices(trial):
    import gwmatch as gw

    return gw.match(trial.source, trial.target, **trial.keywords).indices


def _fused(trial):
    """As PASTE calls it: distances in spots, and alpha 0.1."""
    import ot

    A, B = (cdist(side, side) for side in trial[:2])
    A, B = (cost / cost[cost > 0].min() for cost in (A, B))
    M = cdist(*trial.keywords["features"])
    return ot.gromov.fused_gromov_wasserstein(M / M.mean(), A, B, alpha=0.1).argmax(1)


def _placed(method, data, seed):
    runs = []
    pairs = [[f"tumour-{who}{k}" for k in two] for who in "AB" for two in permutations("123", 2)]
    for names in (pairs[0], *pairs):
        trial = families.slice_pair(names, data, seed)
        start = time.perf_counter()
        found, seconds = method(trial), time.perf_counter() - start
        here, there = (np.load(data / f"slices/{name}.npz")["truth"] for name in names)
        tree = KDTree(there := there[families.moved(there, seed)[1]])
        misses = np.linalg.norm(there[found] - here, axis=1) - tree.query(here)[0]
        runs.append((misses[found >= 0].mean() / np.median(tree.query(there, [2])[0]), seconds))
    return np.transpose(runs[1:])


@needs_data
def tumours(options):
    table("Tumour slices: spots beyond the nearest", "Method", "Mean", "Worst", "Median time")
    for name, method in (("gwmatch", _match_slices), ("POT", _fused)):
        misses, seconds = isolated(_placed, method, options.data, options.seed, patience=600)
        row(name, f"{misses.mean():.2f}", f"{misses.max():.2f}", f"{np.median(seconds):.2f} s")
