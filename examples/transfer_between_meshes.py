"""Give one pose of a mesh the other's shape, and save a picture of the map."""

from pathlib import Path

import trimesh

import gwmatch as gw

data = Path(__file__).parent.parent / "datasets"
rest, bent = (trimesh.load(data / f"creature-{side}.obj", process=False) for side in "ab")
m = gw.match(rest, bent)
print(m)
trimesh.Trimesh(m.pull(bent.vertices), rest.faces).export("reposed.ply")
m.plot("creatures.png")
assert m.confidence.mean() > 0.8
