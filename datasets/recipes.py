"""Write the small, made-up inputs of docs/recipes.md."""

from pathlib import Path

import anndata
import networkx as nx
import numpy as np
import pandas as pd
import trimesh
from PIL import Image
from scipy import sparse
from scipy.spatial.transform import Rotation

from gwmatch.datasets import mesh_pair

HERE = Path(__file__).parent
rng = np.random.default_rng(0)


def proteins(n=250):
    """Two species that have each lost a fifth of the interactions. A_7's partner is B_7."""
    ancestor = np.array(nx.powerlaw_cluster_graph(n, 4, 0.5, seed=1).edges)
    for side in "AB":
        kept = rng.permutation(ancestor)[: len(ancestor) * 4 // 5]
        lines = (f"{side}_{u} {side}_{v}\n" for u, v in kept)
        (HERE / f"proteins-{side.lower()}.edges").write_text("".join(lines))
    hits = [(k, k, rng.gamma(4, 30)) for k in range(n) if rng.random() < 0.6]
    hits += [(k, rng.integers(n), rng.gamma(4, 25)) for k in range(n) for _ in range(2)]
    lines = (f"A_{u}\tB_{v}\t{score:.0f}\n" for u, v, score in sorted(hits))
    (HERE / "proteins-scores.tsv").write_text("source\ttarget\tscore\n" + "".join(lines))


def painted():
    """The first sample creature, with a texture of coloured squares."""
    mesh = mesh_pair(3).source
    uvs = (mesh.vertices[:, :2] - mesh.bounds[0, :2]) / mesh.extents[:2]
    squares = rng.integers(60, 256, (8, 8, 3), np.uint8)
    Image.fromarray(squares.repeat(8, 0).repeat(8, 1)).save(HERE / "painted.png")
    (HERE / "painted.mtl").write_text("newmtl paint\nmap_Kd painted.png\n")
    lines = ["mtllib painted.mtl", "usemtl paint"]
    lines += ["v {:.4f} {:.4f} {:.4f}".format(*vertex) for vertex in mesh.vertices]
    lines += ["vt {:.4f} {:.4f}".format(*uv) for uv in uvs]
    lines += ["f " + " ".join(f"{k}/{k}" for k in face) for face in mesh.faces + 1]
    (HERE / "painted.obj").write_text("\n".join(lines) + "\n")


def creatures():
    """Three builds, three of each, all in their own pose and numbering."""
    rest = mesh_pair(3).source
    builds = {"long": [1.3, 0.9, 1.0], "plain": [1.0, 1.0, 1.0], "stout": [0.85, 0.85, 1.5]}
    for build, stretch in builds.items():
        (HERE / "creatures" / build).mkdir(parents=True, exist_ok=True)
        for k in range(3):
            order = rng.permutation(len(rest.vertices))
            vertices = np.array(rest.vertices)[order] * stretch * rng.normal(1, 0.02, 3)
            turned = Rotation.random(rng=rng).apply(vertices)
            mesh = trimesh.Trimesh(turned, order.argsort()[rest.faces], process=False)
            mesh.export(HERE / "creatures" / build / f"{k + 1}.ply")


def scans():
    """Two samples of the creature that share three fifths of it. The second is turned by 60°."""
    body = mesh_pair().source
    one, other = (trimesh.sample.sample_surface(body, 4200, seed=seed)[0] for seed in (1, 2))
    left, right = one[one[:, 0].argsort()[:3000]], other[other[:, 0].argsort()[-3000:]]
    turn = Rotation.from_rotvec(np.array([1, 2, 2]) / 3 * 60, degrees=True)
    for name, points in (("a", left), ("b", turn.apply(right) + 2)):
        trimesh.PointCloud(points).export(HERE / f"scan-{name}.ply")


def _cells(counts, name, prefix, **columns):
    obs = pd.DataFrame(columns, index=[f"{name}{k}" for k in range(len(counts))])
    var = pd.DataFrame(index=[f"{prefix}{k}" for k in range(counts.shape[1])])
    return anndata.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs, var)


def modalities(n=400):
    """Other cells of one tissue in each, with four types at unequal distances."""
    centres = np.array([[0, 0, 0], [2.2, 0, 0], [0.5, 3.4, 0], [-2.5, -1, 3.5]])
    for name, prefix, width, level in (("rna", "gene", 150, 0.3), ("atac", "peak", 500, -1.7)):
        kinds = rng.choice(4, n, p=[0.45, 0.3, 0.17, 0.08])
        states = centres[kinds] + 0.35 * rng.normal(size=(n, 3))
        counts = rng.poisson(np.exp(level + states @ rng.normal(0, 0.3, (3, width))))
        types = pd.Categorical(np.array(["T", "NK", "B", "monocyte"])[kinds])
        data = _cells(counts if name == "rna" else counts > 0, name, prefix, cell_type=types)
        data.write_h5ad(HERE / f"{name}.h5ad", compression="gzip")


def slices():
    """Three sections of a round tissue, each turned on its slide. Only genes tell how."""
    grid = np.indices((26, 26)).reshape(2, -1).T - 12.5
    markers = rng.normal(0, 0.9, (3, 30))
    for k, angle in enumerate((0, 2.0, 4.4), 1):
        spots = grid[np.linalg.norm(grid, axis=1) < 12] + rng.random(2) - 0.5
        lesion = np.linalg.norm(spots - [5, 3], axis=1) < 3.5 + k / 2
        region = np.where(lesion, 2, spots[:, 1] + 0.05 * spots[:, 0] ** 2 < -2)
        names = pd.Categorical(np.array(["stroma", "epithelium", "tumour"])[region])
        data = _cells(rng.poisson(np.exp(1 + markers[region])), "spot", "gene", region=names)
        cos, sin = np.cos(angle), np.sin(angle)
        data.obsm["spatial"] = spots @ [[cos, sin], [-sin, cos]] + 30 * k
        data.write_h5ad(HERE / f"slice-{k}.h5ad", compression="gzip")


def embeddings(n=600):
    """The same words in the same order, as two models of different widths have them."""
    meanings = rng.standard_t(4, (n, 24)) * 0.95 ** np.arange(24)
    for name, width in (("a", 48), ("b", 32)):
        frame = np.linalg.qr(rng.normal(size=(width, width)))[0][:24]
        vectors = meanings @ frame + 0.1 * rng.normal(size=(n, width))
        np.save(HERE / f"vectors-{name}.npy", vectors.astype(np.float16))


if __name__ == "__main__":
    for write in (proteins, painted, creatures, scans, modalities, slices, embeddings):
        write()
