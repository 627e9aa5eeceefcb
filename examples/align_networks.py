"""Align two versions of a network, and list the nodes that are only guesses."""

from pathlib import Path

import gwmatch as gw

data = Path(__file__).parent.parent / "datasets"
m = gw.match(data / "network-a.edges", data / "network-b.edges")
print(m)
print("unsure:", [node for node, sure in zip(m.source.labels, m.confidence) if sure < 0.9])
print(m.to_networkx())
assert gw.metrics.conserved_edges(m.source, m.target, m) > 0.9
