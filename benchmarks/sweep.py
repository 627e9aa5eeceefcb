"""Speed in breadth: by size, beside peers on small inputs, beside a busy core, and cold."""

import contextlib
import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import calls
from .harness import isolated, peak_megabytes, row, table, timed, verdict

SAMPLES = Path(__file__).parent.parent / "datasets"


def _best(call):
    """The least time of a few runs, and what the first added to the process's memory."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or what earlier calls freed would hide it
        Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the last peak
    before, first = peak_megabytes(), timed(call, id, once=True)
    repeats = 8 if first.seconds < 0.02 else 3 if first.seconds < 0.3 else first.seconds < 10
    seconds = [first.seconds, *(timed(call, id, once=True).seconds for _ in range(repeats))]
    return min(seconds), max(first.megabytes - before, 0)


def _times(n, seed, only=None):
    with tempfile.TemporaryDirectory() as folder:
        made = calls.ours(calls.Inputs(n, seed, folder))
        return {name: _best(made[name]()) for name in only or made}


def sweep(options):
    sizes = (50, 2000, 20_000, 200_000)[: 4 - options.quick]
    columns = [isolated(_times, n, options.seed, patience=1800) for n in sizes]
    heads = *(f"{n:,}" for n in sizes), "Last growth", "Added MB"
    table("Seconds, by the number of points", "Call", *heads)
    for name in columns[0]:
        times, memory = zip(*(column[name] for column in columns if name in column))
        cells = [f"{t:.2g}" for t in times] + [""] * (len(sizes) - len(times))
        row(name, *cells, f"{times[-1] / times[-2]:.1f}x" * (len(times) > 2), f"{memory[-1]:,.0f}")


def _beside_peers(n, seed):
    with tempfile.TemporaryDirectory() as folder:
        data, found = calls.Inputs(n, seed, folder), {}
        for name, (peer, theirs) in calls.peers(data).items():
            both = calls.ours(data)[name](), theirs
            found[name, peer] = [_best(call)[0] for call in both if call() is not None]
        return found


def small(options):
    sizes = 20, 100, 500
    columns = [isolated(_beside_peers, n, options.seed, patience=600) for n in sizes]
    table("Milliseconds: ours / the peer's", "Call", "Peer", *sizes)
    for key in columns[0]:
        row(*key, *(" / ".join(f"{1e3 * t:.3g}" for t in column[key]) for column in columns))


def neighbour(options):
    names = (
        "match, copies",
        "match, AnnData",
        "match, networkx",
        "match, trimesh",
        "solve",
        "distance",
        "cluster, points",
        "ot.low_rank",
    )
    table("Slowdown beside a process that keeps one core busy", "Points", *names)
    for n in (300, 2000, 20_000):
        alone = isolated(_times, n, options.seed, names, patience=600)
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
            try:
                beside = isolated(_times, n, options.seed, names, patience=600)
            finally:
                busy.kill()
        row(f"{n:,}", *(f"{beside[name][0] / alone[name][0]:.1f}x" for name in names))


def _wall(*arguments, **env):
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, *arguments], check=True, capture_output=True, env=os.environ | env
    )
    return time.perf_counter() - start


def startup(options):
    torch = min(_wall("-c", "import torch") for _ in range(3))
    ratio = min(_wall("-m", "gwmatch", "--help") for _ in range(3)) / torch
    verdict("--help in 0.4x the time of importing torch", f"{ratio:.2f}x", ratio < 0.4)
    with tempfile.TemporaryDirectory() as cache:
        cold = _wall("-m", "gwmatch", "demo", "-o", cache, NUMBA_CACHE_DIR=cache)
    verdict("a cold demo in 4x that time", f"{cold:.1f} s, {cold / torch:.1f}x", cold < 4 * torch)
    table("A small match from the command", "Inputs", "Time / importing torch", "First compile")
    for name in ("shell-?.csv", "network-?.edges", "creature-?.obj"):
        with tempfile.TemporaryDirectory() as cache:
            line = "-m", "gwmatch", "match", *sorted(SAMPLES.glob(name))
            cold, *warm = (_wall(*line, NUMBA_CACHE_DIR=cache) for _ in range(4))
        row(name, f"{min(warm) / torch:.2f}x", f"{cold - min(warm):.1f} s")
