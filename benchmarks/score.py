"""Default matching on every real pair: `python -m benchmarks.score --data FOLDER [family ...]`."""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gwmatch as gw

from . import hopeless
from .families import FAMILIES, REPORTED, TUNED
from .harness import row, table

BINS = 5


def _bins(confidence):
    return np.minimum(confidence * BINS, BINS - 1).astype(int)


def calibration_gap(confidence, right, weights):
    """How far confidence is from accuracy: the mean over points, in five equal bins."""
    return abs(np.bincount(_bins(confidence), weights * (confidence - right))).sum() / weights.sum()


class Row(NamedTuple):
    error: float
    lost: bool
    seconds: float
    extra: float  # seconds to work out the confidence
    reliability: float
    confidence: np.ndarray
    right: np.ndarray


def measure(pair, options):
    trial = pair.make(options.data, options.seed)
    start = time.perf_counter()
    m = gw.match(trial.source, trial.target, **trial.keywords)
    seconds = time.perf_counter() - start
    confidence = m.confidence.astype(float)
    extra = time.perf_counter() - start - seconds
    error, lost, rows, right, sure = trial.score(m)
    found = Row(
        error,
        lost,
        seconds,
        extra,
        m.reliability,
        confidence[rows] if sure is None else sure,
        right,
    )
    if options.verbose:
        print(
            f"    {pair.name}: {error:.2f}{', lost' * int(lost)}, {seconds:.2f} + {extra:.2f} s, "
            f"reliability {m.reliability:.2f}, confidence {found.confidence.mean():.2f}, "
            f"right {right.mean():.2f}"
        )
    return found


def pooled(rows):
    """Every point's confidence, whether it is right, and a weight that makes the pairs equal."""
    sides = ((x.confidence, x.right, np.full(len(x.right), 1 / len(x.right))) for x in rows)
    return map(np.concatenate, zip(*sides))


def figures(rows, unit):
    errors, lost, seconds, extra, reliability = np.transpose([x[:5] for x in rows])
    confidence, right, weights = pooled(rows)
    sure, trusted = confidence > 0.9, reliability > 0.5
    return (
        *(len(rows), f"{errors.mean():.2f} {unit}", f"{lost.sum():.0f}"),
        f"{np.median(seconds):.2f} + {np.median(extra):.2f} s",
        f"{calibration_gap(confidence, right, weights):.2f}",
        f"{np.average(right[sure], weights=weights[sure]):.0%}" if sure.any() else "none",
        f"{trusted[lost == 0].sum()} of {(lost == 0).sum()}",
        f"{trusted[lost == 1].sum()} of {lost.sum():.0f}",
    )


def trusted_in_vain(options):
    listed, names = list(hopeless.pairs()), []
    for name, make in listed:
        m = gw.match(*make(options.data, options.seed))
        names += [name] * (m.reliability > 0.5)
        if options.verbose:
            print(f"    {name}: {m.strategy}, {m.reliability:.2f}, {m.confidence.mean():.2f}")
    print(f"\nUnrelated pairs that are trusted: {len(names)} of {len(listed)}", *names, sep="; ")


def draw(results, path):
    from matplotlib.figure import Figure

    axes = (figure := Figure((4.6, 4.2), layout="constrained")).subplots()
    axes.plot([0, 1], [0, 1], color="0.7", linestyle="--")
    for family, rows in results.items():
        confidence, right, weights = pooled(rows)
        mass, sure, good = (
            np.bincount(_bins(confidence), weights * x) for x in (1, confidence, right)
        )
        held = mass > 0.01 * mass.sum()
        axes.plot(sure[held] / mass[held], good[held] / mass[held], "o-", label=family)
    axes.set(xlabel="Confidence", ylabel="Share of partners that are right")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families", nargs="*", help=f"any of {', '.join(FAMILIES)}, unrelated; default: all"
    )
    parser.add_argument("--data", type=Path, required=True, help="see datasets/README.md")
    parser.add_argument("--part", choices=(TUNED, REPORTED), help="default: both")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("-v", "--verbose", action="store_true", help="print each pair too")
    parser.add_argument("--plot", type=Path, help="a picture of the last part's calibration")
    options = parser.parse_args()
    if unknown := set(options.families) - {*FAMILIES, "unrelated"}:
        parser.error(f"no such family: {unknown.pop()}")
    accuracy = "Pairs", "Mean error", "Lost", "Median time, and for confidence"
    trust = (
        "Confidence off by",
        "Right, of those over 0.9",
        "Good pairs trusted",
        "Lost pairs trusted",
    )
    table("Real pairs, at default settings", "Family", "Part", *accuracy, *trust)
    results, names = {}, options.families or [*FAMILIES, "unrelated"]
    for family in filter(FAMILIES.__contains__, names):
        listing, unit = FAMILIES[family]
        pairs = list(listing(options.data))
        for part in [options.part] if options.part else (TUNED, REPORTED):
            results[family] = [measure(pair, options) for pair in pairs if pair.part == part]
            row(family, part, *figures(results[family], unit))
    if "unrelated" in names:
        trusted_in_vain(options)
    if options.plot:
        draw(results, options.plot)


if __name__ == "__main__":
    main()
