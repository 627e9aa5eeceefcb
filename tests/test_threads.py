"""One thread policy on any number of cores, and progress that waits."""

import sys
import threading
import time

import numpy as np
import pytest
import torch
from helpers import box

import gwmatch as gw
from gwmatch import _progress, _threads
from gwmatch.gromov import anneal


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def _wide_copy():
    x = np.random.default_rng(0).normal(size=(1500, 40))
    return gw.match(x, x[::-1] + 0.05 * np.sin(x)).indices


CALLS = {
    "low rank": lambda: gw.solve(box(20_000), box(20_000, 1)).coupling.g,
    "samples": lambda: gw.match(box(9000), box(9000, 1)).indices,
    "wide": _wide_copy,
    "graphs": lambda: gw.match(*gw.datasets.graph_pair(3000)[:2]).indices,
    "meshes": lambda: gw.match(*gw.datasets.mesh_pair(3)[:2]).indices,
    "partial": lambda: gw.solve(box(30), box(60, 1), mass=0.7).coupling.dense(),
    "sinkhorn": lambda: gw.ot.sinkhorn(box(1500) @ box(1500, 1).T, epsilon=0.1).potentials[0],
}


@pytest.mark.parametrize("name", CALLS)
def test_results_are_the_same_on_1_2_and_16_threads(name, threads):
    results = []
    for count in (1, 2, 16):
        threads(count)
        results.append(CALLS[name]())
        assert torch.get_num_threads() == count
    np.testing.assert_array_equal(results[0], results[1])
    np.testing.assert_array_equal(results[0], results[2])


@pytest.mark.parametrize("n", [30, 3000])
def test_torch_has_no_threads_to_wait_for_inside_a_call(n, threads, monkeypatch):
    seen, sinkhorn = set(), anneal.sinkhorn

    def watched(*args, **options):
        seen.add(torch.get_num_threads())
        return sinkhorn(*args, **options)

    monkeypatch.setattr(anneal, "sinkhorn", watched)
    threads(16)
    gw.solve(box(n), box(2 * n, 1), mass=0.7)
    assert seen == {1}


def test_sixteen_threads_all_take_a_share(threads):
    threads(16)
    everyone = threading.Barrier(16, timeout=30)
    assert sorted(_threads.in_parallel(lambda k: everyone.wait(), range(16), 10**7)) == [*range(16)]
    assert 5000**2 / _threads.share_size(5000**2, brief=True) > 16


@pytest.mark.parametrize("place", ["terminal", "notebook", "pipe"])
def test_match_shows_progress_only_to_a_person_who_has_waited(place, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: place == "terminal")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)

    def slow(x, y):
        time.sleep(0.7 * (not calls))
        calls.append(1)
        return np.linalg.norm(x[:, None] - y, axis=2)

    for patience, shown in ((1e3, False), (0.1, place != "pipe")):
        calls = []
        monkeypatch.setattr(_progress, "PATIENCE", patience)
        gw.match(box(30), box(30, 1), metric=slow)
        assert ("00:0" in capsys.readouterr().err) == shown
