"""On a CUDA card: warm, with inputs and results on it, beside the peers that are installed."""

import os
import time
from importlib.util import find_spec

import numpy as np

from . import clouds, lowrank
from .harness import isolated, row, table, timed

BANDWIDTH, ARITHMETIC = 3.35e12, 495e12 / 3  # an H100's bytes, and three-pass TF32 flops, a second


def _warm(call, score, device):
    import torch

    def finished():
        result = call()
        if device != "cpu":
            torch.cuda.synchronize()
        return result

    finished()
    return timed(finished, score)


def _ours(task, n, device, kernels, seed):
    import torch

    import gwmatch as gw
    from gwmatch.datasets import cloud_pair, graph_pair

    os.environ["GWMATCH_KERNELS"] = str(int(kernels))
    if task == "low rank":
        x, y = (torch.from_numpy(t).float().to(device) for t in clouds.pair("blobs", n, seed))

        def solve():
            spaces = (gw.Space.from_points(side, "sqeuclidean") for side in (x, y))
            return gw.solve(*spaces, solver=gw.LowRank(50))

        return _warm(solve, lambda r: f"loss {r.loss:.5g}", device)
    if task == "distances":
        count = round((2 * n) ** 0.5)
        items = [*map(gw.Space.from_points, np.random.default_rng(seed).random((count, 50, 3)))]
        return _warm(
            lambda: gw.pairwise_distances(items, device=device),
            lambda d: f"mean {d.mean():.4g}",
            device,
        )
    x, y, truth = (cloud_pair if task == "match" else graph_pair)(n)
    x, y = (torch.from_numpy(t).to(device) if task == "match" else t for t in (x, y))

    def right(m):
        return f"{np.mean(torch.as_tensor(m.indices).cpu().numpy() == truth):.1%} right"

    return _warm(lambda: gw.match(x, y, device=device), right, device)


def _peer(name, n, device, seed):
    x, y = clouds.pair("blobs", n, seed)
    if name == "OTT":
        return timed(lowrank.ott(x, y, 50), lambda plan: _loss(x, y, plan))
    import torch
    from ot.gromov import lowrank_gromov_wasserstein_samples as solve

    u, v = (torch.from_numpy(side).float().to(device) for side in (x, y))
    options = {"rank": 50, "numItermax": lowrank.STEPS, "stopThr": -1, "rescale_cost": False}
    return timed(lambda: solve(u, v, **options), lambda plan: _loss(x, y, [t.cpu() for t in plan]))


def _loss(x, y, plan):
    return f"loss {lowrank.evaluate(x, y, *plan)[0]:.5g}"


def _kernels(n):
    """Each kernel's least possible time over its own, from its bytes or its flops."""
    import torch

    from gwmatch._kernels import cuda

    x, w = torch.randn(n, 5, device="cuda"), torch.rand(n, device="cuda")
    logits, y = torch.randn(1, 6, 50, device="cuda"), torch.randn(n // 100, 32, device="cuda")
    pairs = 2 * 32 * len(y) ** 2 / ARITHMETIC
    shares = []
    for call, least in (
        (lambda: cuda.group_sums(x, w, w, logits), max(28 * n / BANDWIDTH, 6200 * n / ARITHMETIC)),
        (lambda: cuda.log_sums(y, y, w[: len(y)]), pairs),
        (lambda: cuda.smallest(y, y, w[: len(y)], 5), pairs),
    ):
        shares.append(least / _warm(call, len, "cuda").seconds)
    return shares


def _cell(function, *arguments, patience):
    try:
        run = isolated(function, *arguments, patience=patience)
    except Exception as error:
        return f"failed: {error!r:.80}"
    return f"{run.seconds:.3g} s, {run.score}" if run.score else f"stopped at {patience} s"


def gpu(options):
    """Without a card, `--quick` runs the same code on the CPU, at a hundredth of the size."""
    import torch

    card, start = torch.cuda.is_available(), time.monotonic()
    if not (card or options.quick):
        return print("\nThe suite 'gpu' needs a CUDA card.")
    device, scale = "cuda" if card else "cpu", 100 if options.quick else 1
    title = torch.cuda.get_device_name() if card else "The CPU"
    table(
        title, "Task", "Size", "Target", "Torch", "Triton and CUDA graphs", "Our CPU", "OTT", "POT"
    )
    for task, n, target in (
        ("low rank", 10**6, 0.5),
        ("low rank", 10**7, 5),
        ("match", 10**6, 5),
        ("graphs", 10**4, 2),
        ("distances", 500_000, 5),
    ):
        compared, n = (task, n) == ("low rank", 10**6), n // scale
        runs = [(_ours, task, n, device, kernels) for kernels in (False, True)]
        runs += [(_ours, task, n, "cpu", False)] * compared
        runs += [
            find_spec(m) and (_peer, name, n, device)
            for name, m in (("OTT", "ott"), ("POT", "ot"))
            if compared
        ]
        cells = []
        for run in runs:  # the whole suite must end within six minutes
            left = min(int(360 - (time.monotonic() - start)), 40)
            cells.append(
                _cell(*run, options.seed, patience=left) if run and left > 5 else "not run"
            )
        row(task, f"{n:,}", f"{target} s", *cells, *[""] * (5 - len(cells)))
    if card:
        shares = zip(("group sums", "softmin", "top-k"), _kernels(10**7 // scale))
        print("Share of an H100's limit:", ", ".join(f"{k} {share:.0%}" for k, share in shares))
