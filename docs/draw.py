"""Draw the manual's pictures again, by running the recipes: `python docs/draw.py`."""

import contextlib
import re
import shutil
import tempfile
from pathlib import Path

from PIL import Image

import gwmatch as gw

DOCS = Path(__file__).resolve().parent

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    shutil.copytree(DOCS.parent / "datasets", "datasets")
    recipes = (DOCS / "recipes.md").read_text("utf-8")
    for code in re.findall(r"```python\n(.*?)```", recipes, re.S):
        exec(code, {})
    gw.match(*gw.datasets.mesh_pair()[:2]).plot("match.png")
    for name in ("match.png", *re.findall(r"\(pictures/(.*?)\)", recipes)):
        picture = Image.open(name).convert("RGB")
        picture.thumbnail((900, 420))
        picture.quantize(256, Image.Quantize.FASTOCTREE).save(DOCS / "pictures" / name)
