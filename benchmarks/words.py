"""The input tables of two language models, on the words that both have."""

import json
import os
import struct
import urllib.request
from pathlib import Path

import numpy as np

from .harness import cost, isolated, row, table, timed

MODELS = {
    "distilbert": ("distilbert/distilbert-base-uncased", "word_embeddings.weight"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "word_embeddings.weight"),
    "distilgpt2": ("distilbert/distilgpt2", "wte.weight"),
    "roberta": ("FacebookAI/roberta-base", "word_embeddings.weight"),
    "bert-cased": ("google-bert/bert-base-cased", "word_embeddings.weight"),
    "t5": ("google-t5/t5-small", "shared.weight"),
}
FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "gwmatch/models")


def _file(model, name):
    if not (path := FOLDER / model / name).exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        address = f"https://huggingface.co/{model}/resolve/main/{name}"
        Path(urllib.request.urlretrieve(address, path.with_suffix(".part"))[0]).rename(path)
    return path


def vectors_of(name):
    """Whole, lower-case words in the vocabulary's order, each with its vector."""
    model, ending = MODELS[name]
    with (path := _file(model, "model.safetensors")).open("rb") as stream:
        (size,) = struct.unpack("<Q", stream.read(8))
        entry = next(x for key, x in json.loads(stream.read(size)).items() if key.endswith(ending))
    vectors = np.memmap(
        path, "<f4", "r", 8 + size + entry["data_offsets"][0], tuple(entry["shape"])
    )
    listed = json.loads(_file(model, "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    tokens = sorted(listed, key=listed.get) if isinstance(listed, dict) else [x for x, _ in listed]
    mark = next((mark for mark in "Ġ▁" if f"{mark}the" in tokens), "")  # of a word's start
    words = (
        (token.removeprefix(mark), k) for k, token in enumerate(tokens) if token.startswith(mark)
    )
    return {w: vectors[k] for w, k in words if w.isascii() and w.isalpha() and w.islower()}


def pair(names, count, seed, overlap=1.0):
    """Of the first words in common; the target is shuffled, and -1 marks a word that it lacks."""
    one, other = map(vectors_of, names)
    rng = np.random.default_rng(seed)
    words = [word for word in one if word in other]
    count = min(count or len(words), int(len(words) / (2 - overlap)))
    words = rng.permutation(words[: round(count * (2 - overlap))]).tolist()
    here, there = (rng.permutation(some).tolist() for some in (words[:count], words[-count:]))
    place = {word: k for k, word in enumerate(there)}
    x, y = np.array([one[word] for word in here]), np.array([other[word] for word in there])
    return x, y, np.array([place.get(word, -1) for word in here])


def _ours(x, y):
    import gwmatch as gw

    return gw.match(x, y).indices


def _pot(x, y):
    """Entropic GW on cosine costs scaled to a mean of 1, as in Alvarez-Melis and Jaakkola 2018."""
    import ot

    costs = (ot.dist(side - side.mean(0), metric="cosine").astype(float) for side in (x, y))
    A, B = (cost / cost.mean() for cost in costs)
    return ot.gromov.entropic_gromov_wasserstein(A, B, epsilon=2e-4, max_iter=100).argmax(1)


def _measure(method, names, count, overlap, seed):
    x, y, truth = pair(names, count, seed, overlap)
    method(x[:300], y[truth[:300]])
    right = lambda found: (len(x), np.mean((found == truth)[truth >= 0]))  # noqa: E731
    return timed(lambda: method(x, y), right, once=True)


def words(options):
    """Constants were chosen on the first pair of models."""
    table("Word tables", "Models", "Words", "Overlap", "gwmatch", "POT")
    pairs = ("distilbert", "minilm"), ("distilgpt2", "roberta"), ("bert-cased", "t5")
    sizes = (1000, 1), (1000, 0.7), (4000, 0.7), (10_000, 1), (None, 1)
    for names in pairs:
        for count, overlap in sizes[: 1 if options.quick else 5]:
            methods = (_ours, _pot)[: 1 + (count == 1000)]
            arguments = names, count, overlap, options.seed
            runs = [isolated(_measure, method, *arguments, patience=120) for method in methods]
            cells = [
                f"{run.score[1]:.1%} in {cost(run)}" if run.score else cost(run) for run in runs
            ]
            row(" and ".join(names), f"{runs[0].score[0]:,}", f"{overlap:.0%}", *[*cells, ""][:2])
