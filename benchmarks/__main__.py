"""Run gwmatch beside its peers: `python -m benchmarks [suite ...]`."""

import argparse
from pathlib import Path

from .ablation import ablation
from .alignment import graphs, million, noise, rivals
from .bodies import bodies
from .bulk import capod, pairs
from .cells import atlas, cells, clusters
from .communities import communities
from .gpu import gpu
from .joint import joint, reduced, variants
from .linear import exact, factored, shortcuts, sinkhorn, streamed
from .lowrank import lowrank, scaling, tuned
from .meshes import large, meshes, poses, unseen
from .overlaps import overlaps, tumours
from .real import real
from .sampled import sampled
from .scans import parts, registration
from .sweep import neighbour, small, startup, sweep
from .words import words

SUITES = {
    suite.__name__: suite
    for kind in (
        (lowrank, tuned, scaling, sampled, real, ablation),
        (graphs, noise, rivals, million),
        (meshes, unseen, bodies, poses, large),
        (words, cells, atlas, clusters, registration, parts, overlaps, tumours),
        (pairs, capod, reduced, joint, variants, communities),
        (sinkhorn, streamed, factored, exact, shortcuts),
        (sweep, small, neighbour, startup, gpu),
    )
    for suite in kind
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}; default: all")
    parser.add_argument("--data", type=Path, help="the public data; see datasets/README.md")
    parser.add_argument("--quick", action="store_true", help="small sizes and one seed")
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {unknown.pop()}")
    for name in options.suites or SUITES:
        SUITES[name](options)
