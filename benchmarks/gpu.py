"""On a CUDA card: warm, with inputs and results on it, beside the peers that are installed."""

import os
from importlib.util import find_spec

import numpy as np

from . import clouds, lowrank
from .harness import isolated, row, table, timed, verdict

RANK = 50
COMPARED = 10**6  # points at which the peers run too


def _warm(call, score, device):
    import torch

    def finished():
        result = call()
        if device != "cpu":
            torch.cuda.synchronize()
        return result

    finished()
    return timed(finished, score)


def _on(device, arrays):
    import torch

    return [torch.from_numpy(x).float().to(device) for x in arrays]


def _loss(pair, plan):
    """Of anyone's factors, by one evaluator."""
    factors = (x.cpu() if hasattr(x, "cpu") else x for x in plan)
    return f"loss {lowrank.evaluate(*pair, *factors)[0]:.4g}"


def _low_rank(n, seed):
    import gwmatch as gw

    pair = clouds.pair("blobs", n, seed)

    def score(result):
        if n > COMPARED:  # too large for the evaluator
            return f"loss {result.loss:.4g}"
        return _loss(pair, (result.coupling.q, result.coupling.r, result.coupling.g))

    def measure(device):
        sides = _on(device, pair)

        def solve():
            spaces = (gw.Space.from_points(side, "sqeuclidean") for side in sides)
            return gw.solve(*spaces, solver=gw.LowRank(RANK))

        return _warm(solve, score, device)

    return measure


def _right(truth):
    import torch

    return lambda m: f"{np.mean(torch.as_tensor(m.indices).cpu().numpy() == truth):.1%} right"


def _clouds(n, seed):
    import gwmatch as gw
    from gwmatch.datasets import cloud_pair

    *pair, truth = cloud_pair(n)

    def measure(device):
        sides = _on(device, pair)
        return _warm(lambda: gw.match(*sides), _right(truth), device)

    return measure


def _graphs(n, seed):
    import gwmatch as gw
    from gwmatch.datasets import graph_pair

    *pair, truth = graph_pair(n)
    return lambda device: _warm(lambda: gw.match(*pair, device=device), _right(truth), device)


def _distances(n, seed):
    import gwmatch as gw

    shapes = np.random.default_rng(seed).random((round((2 * n) ** 0.5), 50, 3))
    items = list(map(gw.Space.from_points, shapes))

    def measure(device):
        gw.pairwise_distances(items[:3], device=device)
        return timed(
            lambda: gw.pairwise_distances(items, device=device), lambda d: f"mean {d.mean():.4g}"
        )

    return measure


def _ours(task, n, seed, settings):
    measure = task(n, seed)
    runs = []
    for device, kernels in settings:
        os.environ["GWMATCH_KERNELS"] = kernels
        runs.append(measure(device))
    return runs


def _ott(n, seed, device):
    pair = clouds.pair("blobs", n, seed)
    return timed(lowrank.ott(*pair, RANK), lambda plan: _loss(pair, plan))


def _pot(n, seed, device):
    from ot.gromov import lowrank_gromov_wasserstein_samples as solve

    pair = clouds.pair("blobs", n, seed)
    sides = _on(device, pair)
    options = {"rank": RANK, "numItermax": lowrank.STEPS, "stopThr": -1, "rescale_cost": False}
    return timed(lambda: solve(*sides, **options), lambda plan: _loss(pair, plan))


def _cell(run):
    return f"{run.seconds:.3g} s, {run.score}" if run.score else f"stopped at {run.seconds} s"


TASKS = (  # with the target in seconds, and how many of the table's columns are worth their time
    ("low rank", _low_rank, COMPARED, 0.5, 3),
    ("low rank", _low_rank, 10**7, 5, 2),
    ("match clouds", _clouds, 10**6, 5, 3),
    ("match graphs", _graphs, 10**4, 2, 3),
    ("distances", _distances, 500_000, 5, 1),
)


def gpu(options):
    """Without a card, `--quick` runs the same code on the CPU, at a hundredth of the size."""
    import torch

    card = torch.cuda.is_available()
    if not (card or options.quick):
        return print("\nThe suite 'gpu' needs a CUDA card.")
    device = "cuda" if card else "cpu"
    scale = 100 if options.quick else 1
    settings = (device, "1"), (device, "0"), ("cpu", "0")
    title = torch.cuda.get_device_name() if card else "The CPU"
    table(title, "Task", "Size", "Target", "Card", "GWMATCH_KERNELS=0", "CPU")
    seconds = []
    for name, task, n, target, columns in TASKS:
        runs = isolated(_ours, task, n // scale, options.seed, settings[:columns], patience=None)
        row(name, f"{n // scale:,}", f"{target} s", *map(_cell, runs), *[""] * (3 - columns))
        seconds.append(runs[0].seconds)
    print()
    for (name, _, n, target, _), taken in zip(TASKS, seconds):
        verdict(f"{name}, {n // scale:,}, in {target} s", f"{taken:.3g} s", taken <= target)
    for name, module, peer in (("OTT", "ott", _ott), ("POT", "ot", _pot)):
        if find_spec(module):
            run = isolated(peer, COMPARED // scale, options.seed, device)
            speedup = run.seconds / seconds[0]
            verdict(f"low rank, 10x {name} ({_cell(run)})", f"{speedup:.1f}x", speedup >= 10)
