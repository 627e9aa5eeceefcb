"""After Ctrl-C, control comes back and the next call works."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from helpers import box
from scipy.spatial import KDTree

from gwmatch._interrupts import aside
from gwmatch._kernels import trees
from gwmatch.adapters import samples
from gwmatch.datasets import mesh_pair

SCRIPT = """
import os, signal, sys, threading
import numpy as np
import gwmatch as gw

def press(event, arguments):
    if event == "import" and arguments[0] == sys.argv[1]:
        os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
x = np.random.default_rng(0).normal(size=(100_000, 30))
try:
    if sys.argv[1] == "search":
        gw.Space.from_points(x[:99], "knn")
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    sys.addaudithook(press)
    gw.match(x, x, metric="knn")
except KeyboardInterrupt:
    del x
    y = np.random.default_rng(0).random((60, 3))
    print(gw.match(y, y[::-1], metric="knn").indices[0])
"""


@pytest.mark.parametrize("moment", ["torch.nn", "scipy.spatial._qhull", "search"])
def test_the_next_call_works(moment):
    run = subprocess.run([sys.executable, "-c", SCRIPT, moment], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "59\n"), run.stderr


def test_an_interrupt_while_numba_loads():
    script = SCRIPT.replace("gw.match(x, x,", "gw.match(x[:3000, :3], x[:3000, :3],")
    command = [sys.executable, "-c", script, "numba.core.typing"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (0, "59\n"), run.stderr


def test_a_long_task_is_left_behind():
    release = threading.Event()

    def task():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait()

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread hears Ctrl-C")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        aside(task)
    signal.signal(signal.SIGINT, before)
    release.set()
    assert aside(lambda: 7) == 7


def test_neighbours_in_blocks_are_scipy_s():
    x, y = box(30_000), box(5000, 1)
    np.testing.assert_array_equal(trees.nearest(x, y, 3)[1], KDTree(y).query(x, 3)[1])


def test_blocks_triangulate_like_the_whole(monkeypatch):
    points = np.array(mesh_pair(3).source.vertices)
    whole = samples.triangles(points)
    monkeypatch.setattr(samples, "BLOCK", 100)
    np.testing.assert_array_equal(samples.triangles(points), whole)
