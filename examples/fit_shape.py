"""Draw a graph in the plane, by moving points until their distances match its shortest paths."""

import networkx as nx
import torch

import gwmatch as gw

graph = gw.Space.from_graph(nx.cycle_graph(30))
points = torch.randn(30, 2, generator=torch.Generator().manual_seed(0)).requires_grad_()
optimizer, history = torch.optim.Adam([points], lr=0.3), []
for _ in range(80):
    optimizer.zero_grad()
    distance = gw.distance(points, graph)
    distance.backward()
    optimizer.step()
    history.append(distance.item())
print(f"The distance fell from {history[0]:.2f} to {history[-1]:.2f}.")
assert history[-1] < history[0] / 4
