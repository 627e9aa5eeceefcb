"""Find the motion between two scans that overlap by 60%."""

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

import gwmatch as gw
from gwmatch.datasets import mesh_pair

body, turn = mesh_pair().source, Rotation.from_euler("xyz", [70, -40, 110], degrees=True)
one, other = (trimesh.sample.sample_surface(body, 2800, seed=seed)[0] for seed in (1, 2))
left, right = one[one[:, 0].argsort()[:2000]], other[other[:, 0].argsort()[-2000:]]
m = gw.match(left, turn.apply(right), mass=0.6)
error = (Rotation.from_matrix(m.transform().rotation) * turn.inv()).magnitude()
print(m, f"\nThe rotation is off by {np.degrees(error):.2f} degrees.")
assert np.degrees(error) < 2
