"""Runs each measurement in a fresh process, so that its peak memory is its own."""

import functools
import multiprocessing
import os
import resource
import statistics
import time
import warnings
from typing import Any, NamedTuple

PATIENCE = 60  # seconds


class Measured(NamedTuple):
    score: Any
    seconds: float
    megabytes: float  # the process's peak by the end of the timed call, imports included


def peak_megabytes():
    try:  # on Linux, getrusage would count the parent's peak too
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def timed(call, score, once=False):
    """Time a call that is already compiled: the median of up to 5 runs in about 5 s."""
    warnings.simplefilter("ignore")
    times = []
    while len(times) < (1 if once else 5) and sum(times) < 5:
        result, start = None, time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    megabytes = peak_megabytes()
    return Measured(score(result), statistics.median(times), megabytes)


def isolated(function, *args, patience=PATIENCE):
    """A run that takes too long is stopped, and has no score."""
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would slow the peers' NumPy
        os.environ.pop(setting, None)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(function, args).get(patience)
        except multiprocessing.TimeoutError:
            return Measured(None, patience, float("nan"))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(title, *columns):
    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def cost(measured):
    if measured.score is None:
        return "not run" if measured.seconds == float("inf") else f"stopped at {measured.seconds} s"
    return f"{measured.seconds:.3g} s, {measured.megabytes:,.0f} MB"


def needs_data(suite):
    @functools.wraps(suite)
    def run(options):
        if options.data is None:
            return print(f"\nThe suite {suite.__name__!r} needs --data.")
        suite(options)

    return run


def verdict(target, figure, met):
    print(f"{'met' if met else 'MISSED':6} {target}: {figure}", flush=True)
