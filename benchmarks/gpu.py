"""On a CUDA card: warm, with inputs and results on it, beside the peers that are installed."""

import os
from importlib.util import find_spec

import numpy as np

from . import clouds, lowrank
from .harness import isolated, row, table, timed, verdict

RANK = 50
MANY, FEW = 10**6, 20_000  # points at which OTT and POT run too; POT ends in quadratic time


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
    return lowrank.evaluate(*pair, *factors)[0]


def _low_rank(n, seed):
    import gwmatch as gw

    pair = clouds.pair("blobs", n, seed)

    def score(result):
        if n > MANY:  # too large for the evaluator
            return result.loss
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


def _copies(n, seed):
    import gwmatch as gw
    from gwmatch.datasets import cloud_pair

    *pair, truth = cloud_pair(n)

    def measure(device):
        sides = _on(device, pair)
        return _warm(lambda: gw.match(*sides), _right(truth), device)

    return measure


def _samples(n, seed):
    """Two scans of one surface that share no point."""
    import gwmatch as gw
    from gwmatch.datasets import cloud_pair

    x, y = (cloud_pair(n, seed=seed + k).source for k in range(2))

    def score(m):
        return f"mean gap {np.linalg.norm(x - y[m.indices], axis=1).mean():.3g}"

    return lambda device: _warm(lambda: gw.match(x, y, device=device), score, device)


def _entropic(n, seed):
    import gwmatch as gw

    def measure(device):
        sides = _on(device, clouds.pair("spirals", n, seed))
        return _warm(lambda: gw.solve(*sides, solver=gw.Entropic()), lambda r: r.loss, device)

    return measure


def _streamed(n, seed):
    import gwmatch as gw

    def measure(device):
        cost = gw.ot.Cost.from_points(*_on(device, clouds.pair("squares", n, seed)))
        return _warm(lambda: gw.ot.sinkhorn(cost, epsilon=0.01), lambda r: float(r.value), device)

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
    if run.score is None:
        return f"stopped at {run.seconds} s"
    score = run.score if isinstance(run.score, str) else f"loss {run.score:.4g}"
    return f"{run.seconds:.3g} s, {score}"


TASKS = (  # with any target in seconds, and how many of the table's columns are worth their time
    ("low rank", _low_rank, FEW, None, 3),
    ("low rank", _low_rank, MANY, 0.5, 3),
    ("low rank", _low_rank, 10**7, 5, 2),
    ("match copies", _copies, 10**6, 5, 3),
    ("match samples", _samples, 200_000, None, 3),
    ("match graphs", _graphs, 10**4, 2, 3),
    ("Entropic", _entropic, 500, None, 3),
    ("streamed Sinkhorn", _streamed, 10**5, None, 2),
    ("distances", _distances, 500_000, 5, 1),
)
PEERS = ("OTT", "ott", _ott, MANY), ("POT", "ot", _pot, FEW)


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
    table(title, "Task", "Size", "Card", "GWMATCH_KERNELS=0", f"{os.cpu_count()} CPU cores")
    ours = {}
    for name, task, n, _, columns in TASKS:
        runs = isolated(_ours, task, n // scale, options.seed, settings[:columns], patience=None)
        row(name, f"{n // scale:,}", *map(_cell, runs), *[""] * (3 - columns))
        ours[task, n] = runs[0]
    print()
    for name, task, n, target, _ in TASKS:
        if target is not None:
            taken = ours[task, n].seconds
            verdict(f"{name}, {n // scale:,}, in {target} s", f"{taken:.3g} s", taken <= target)
    for name, module, peer, n in PEERS:
        if find_spec(module):
            own = ours[_low_rank, n]
            run = isolated(peer, n // scale, options.seed, device, patience=600)
            speedup = run.seconds / own.seconds
            met = speedup >= 10 and not own.score > (run.score or np.inf)
            target = f"low rank, {n // scale:,}, 10x {name} ({_cell(run)}) at no higher loss"
            verdict(target, f"{speedup:.1f}x", met)
