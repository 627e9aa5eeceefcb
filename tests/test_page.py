"""The HTML page in a real browser, and the anchors that it writes."""

import csv
import os
import shutil

import networkx as nx
import numpy as np
import pytest
from helpers import box
from playwright.sync_api import sync_playwright

import gwmatch as gw
from gwmatch.cli import main
from gwmatch.results.pictures import page as pages

PLACE = """([side, point]) => {
  const [x, y] = projector(sides[side])(point), box = sides[side].marks.getBoundingClientRect();
  return [box.left + x, box.top + y];
}"""
INKED = """([side, point]) => {
  const [x, y] = projector(sides[side])(point);
  return sides[side].marks.getContext("2d").getImageData(x + 8, y, 1, 1).data[3] > 0;
}"""
PIXELS = "[...document.querySelectorAll('canvas[role]')].map(canvas => canvas.toDataURL())"


@pytest.fixture
def opened(tmp_path):
    """Opens a result's page. A script's error, a dialog or a request fails the test."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("CI"), "chromium is not installed"
        pytest.skip("needs chromium on the PATH")
    troubles = []
    with sync_playwright() as playwright:
        flags = ["--enable-unsafe-swiftshader", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)

        def open_page(result):
            result.plot(path := tmp_path / "page.html")
            page = browser.new_page(viewport={"width": 1200, "height": 700})
            page.on("pageerror", troubles.append)
            page.on("dialog", lambda dialog: (troubles.append(dialog), dialog.dismiss()))
            page.on("request", lambda x: x.url.startswith("file:") or troubles.append(x))
            page.goto(path.as_uri())
            return page

        yield open_page
        browser.close()
    assert not troubles


def click(page, side, point):
    page.mouse.click(*page.evaluate(PLACE, [side, int(point)]))


def test_clicked_anchors_settle_a_symmetry_through_the_command(opened, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ['a,"b"', "=1+1", "</script><script>alert(1)</script>", "#é", "<!-- gap -->", "f"]
    others = ["u", "v", "w", "x", "y", "z"]
    nx.write_graphml(nx.path_graph(names), "a.graphml")
    nx.write_graphml(nx.path_graph(others), "b.graphml")
    m = gw.match("a.graphml", "b.graphml")
    page, wanted = opened(m), 5 - m.indices
    click(page, 0, 5), click(page, 1, 2), page.click("#undo")
    click(page, 0, 0), click(page, 1, m.indices[0])  # which the next replaces
    for point in range(5):
        ends = [(0, point), (1, wanted[point])]
        for end in ends[:: (-1) ** point]:
            click(page, *end)
    assert page.inner_text("#download") == "Download 5 anchors"
    with page.expect_download() as download:
        page.click("#download")
    download.value.save_as("anchors.csv")
    line = ["match", "a.graphml", "b.graphml", "--anchors", "anchors.csv", "-o", "m.npz"]
    assert main(line) == 0
    assert gw.load("m.npz").indices.tolist() == wanted.tolist()
    with open("anchors.csv", encoding="utf-8") as stream:
        assert ["'=1+1", others[wanted[1]]] in list(csv.reader(stream))


def test_pointing_marks_the_partner_on_the_side_that_is_seen(opened, tmp_path):
    source, target, _ = gw.datasets.mesh_pair(2)
    source.export(name := tmp_path / "<b>$x.ply")
    page = opened(m := gw.match(name, target))
    assert page.inner_text("figcaption").startswith("<b>$x.ply")
    places = np.array(page.evaluate("sides[0].labels.map((_, k) => projector(sides[0])(k))"))
    covered = np.linalg.norm(places[:, None, :2] - places[:, :2], axis=2) < 15
    front = int(places[:, 2].argmax())
    back = int((covered * (places[:, None, 2] - places[:, 2])).max(0).argmax())
    partner = [1, int(m.indices[front])]
    assert not page.evaluate(INKED, partner)
    page.mouse.move(*page.evaluate(PLACE, [0, front]))
    assert page.inner_text("#pointed").startswith(f"{front} → {partner[1]}, confidence")
    assert page.evaluate(INKED, partner)
    page.mouse.move(*page.evaluate(PLACE, [0, back]))
    assert not page.inner_text("#pointed").startswith(f"{back} ")


def test_colours_switch_and_dragging_turns_without_picking(opened):
    plank = np.indices((12, 6, 3)).reshape(3, -1).T * 1.0
    page = opened(m := gw.match(plank, plank[::-1]))
    views = page.locator("#view option").all_inner_texts()
    assert m.alternatives and len(views) == 2 + len(m.alternatives)
    seen = []
    for view in views:
        page.select_option("#view", view)
        seen.append(page.evaluate(PIXELS))
    assert len({source for source, _ in seen}) == len(views)
    page.mouse.move(*page.evaluate(PLACE, [0, 100]))
    page.mouse.down(), page.mouse.move(400, 450, steps=5), page.mouse.up()
    assert all(new != old for new, old in zip(page.evaluate(PIXELS), seen[-1]))
    assert page.is_disabled("#undo")
    page.click("#reset")
    assert page.evaluate(PIXELS) == seen[-1]


def test_a_sample_keeps_its_points_labels_and_partners(opened, monkeypatch):
    monkeypatch.setattr(pages, "MOST_POINTS", 50)
    page = opened(gw.match(box(400), box(400)[::-1]))
    pairs = page.evaluate(
        "sides[0].labels.map((x, k) => [x, sides[1].labels[view.partners[0][k]]])"
    )
    assert len(pairs) == 50 and all(int(x) + int(y) == 399 for x, y in pairs)


def test_a_clustering_has_nothing_to_pair(opened):
    page = opened(gw.cluster(nx.karate_club_graph(), 2))
    click(page, 0, 33)
    assert page.inner_text("#pointed") == "33" and page.is_hidden("#download")
