"""Default matching on every real pair: `python -m benchmarks.score --data FOLDER [family ...]`."""

import argparse
import time
from pathlib import Path

import numpy as np

import gwmatch as gw

from .families import FAMILIES, REPORTED, TUNED
from .harness import row, table

BINS = 5


def calibration_gap(confidence, right):
    """How far confidence is from accuracy: the mean over points, in five equal bins."""
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return abs(np.bincount(bins, confidence - right)).sum() / len(bins)


def measure(pair, options):
    trial = pair.make(options.data, options.seed)
    start = time.perf_counter()
    m = gw.match(trial.source, trial.target, **trial.keywords)
    seconds = time.perf_counter() - start
    score = trial.score(m)
    gap = calibration_gap(m.confidence[score.rows].astype(float), score.right)
    if options.verbose:
        print(f"    {pair.name}: {score.error:.2f}{', lost' * int(score.lost)}, {seconds:.2f} s")
    return score.error, score.lost, seconds, gap


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)}; default: all")
    parser.add_argument("--data", type=Path, required=True, help="see datasets/README.md")
    parser.add_argument("--part", choices=(TUNED, REPORTED), help="default: both")
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("-v", "--verbose", action="store_true", help="print each pair too")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no such family: {unknown.pop()}")
    columns = "Part", "Pairs", "Mean error", "Lost", "Median time", "Confidence off by"
    table("Real pairs, at default settings", "Family", *columns)
    for family in options.families or FAMILIES:
        listing, unit = FAMILIES[family]
        pairs = list(listing(options.data))
        for part in [options.part] if options.part else (TUNED, REPORTED):
            results = [measure(pair, options) for pair in pairs if pair.part == part]
            errors, lost, seconds, gaps = np.transpose(results)
            figures = f"{errors.mean():.2f} {unit}", f"{lost.sum():.0f} ({lost.mean():.0%})"
            row(
                family,
                part,
                len(lost),
                *figures,
                f"{np.median(seconds):.2f} s",
                f"{gaps.mean():.2f}",
            )


if __name__ == "__main__":
    main()
