"""Write the sample files in this folder again."""

from pathlib import Path

import networkx as nx
import numpy as np

from gwmatch import datasets

folder = Path(__file__).parent
for side, graph, mesh, cloud in zip(
    "ab", datasets.graph_pair(200), datasets.mesh_pair(3), datasets.cloud_pair(600)
):
    nx.write_edgelist(graph, folder / f"network-{side}.edges", data=False)
    mesh.export(folder / f"creature-{side}.obj", digits=4, header=None)
    header = ",".join("xyzuv"[: cloud.shape[1]])
    np.savetxt(folder / f"shell-{side}.csv", cloud, "%.4f", ",", header=header, comments="")
