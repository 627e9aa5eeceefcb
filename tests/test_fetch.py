"""The downloader, against a mirror of tiny files in a local folder."""

import importlib.util
import io
import json
import re
import tarfile
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

_spec = importlib.util.spec_from_file_location(
    "fetch", Path(__file__).parents[1] / "datasets/fetch.py"
)
fetch = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(fetch)

SOURCE = "owner/repo/HEAD/some data"
FILES = {
    "a/plain.txt": (b"0 1\r\n", {"path": "plain.txt"}),
    "a/body.txt": (b"2 3\n", {"path": "headed.txt", "convert": ["headless"]}),
    "b/one.txt": (b"one", {"path": "all.zip", "member": "in/one"}),
    "b/two.txt": (b"two", {"path": "all.zip", "member": "in/two"}),
    "c/three.txt": (b"three", {"path": "all.tgz", "member": "in/three"}),
}


def tar(**links):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name in ("../escaped", "./in/three"):
            item = tarfile.TarInfo(name)
            item.size = 5
            archive.addfile(item, io.BytesIO(b"three"))
        for name, target in links.items():
            item = tarfile.TarInfo(name)
            item.type, item.linkname = tarfile.SYMTYPE, target
            archive.addfile(item)
    return stream.getvalue()


def npz(**arrays):
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class Site:
    """A mirror, its index, and a record of the files that were asked for."""

    def __init__(self, root):
        self.mirror, self.data, self.index = root / "mirror", root / "data", root / "index.toml"
        self.files, self.asked = self.mirror / SOURCE, []
        self.files.mkdir(parents=True)
        (self.files / "plain.txt").write_bytes(b"0 1\r\n")
        (self.files / "headed.txt").write_bytes(b"u v\n2 3\n")
        (self.files / "all.tgz").write_bytes(tar())
        with zipfile.ZipFile(self.files / "all.zip", "w") as archive:
            for name in ("in/one", "in/two", "../escaped"):
                archive.writestr(name, name[3:])
        lines = ["[tiny]", 'credit = "The tests"', 'terms = "Free"', f'source = "{SOURCE}"']
        for name, (content, entry) in FILES.items():
            entry = entry | {"sha256": fetch.sha256(content)}
            lines += [f'files."{name}".{key} = {json.dumps(v)}' for key, v in entry.items()]
        lines += ["[other]", 'credit = "Nobody"', 'terms = "None"', 'unavailable = "a pickle"']
        lines += [f'files."d/four.txt".sha256 = "{fetch.sha256(b"four")}"']
        self.index.write_text("\n".join(lines))

    def run(self, *arguments):
        return fetch.main([str(self.data), "--mirror", str(self.mirror), *arguments], self.index)


@pytest.fixture
def site(tmp_path, monkeypatch):
    site, urlopen = Site(tmp_path), fetch.urllib.request.urlopen

    def local(address, **keywords):
        assert address.startswith("file:")
        site.asked.append(address.rpartition("/")[2])
        return urlopen(address, **keywords)

    monkeypatch.setattr(fetch.urllib.request, "urlopen", local)
    return site


def test_fetches_each_source_once_and_writes_only_what_is_indexed(site, capsys):
    assert site.run() == 0
    assert contents(site.data) == {name: content for name, (content, _) in FILES.items()}
    assert sorted(site.asked) == ["all.tgz", "all.zip", "headed.txt", "plain.txt"]
    assert not list(site.data.parent.rglob("escaped"))
    out, err = capsys.readouterr()
    assert "Credit: The tests" in out and "Terms: Free" in out and "5 of 6 files" in out
    assert err == "not downloadable: d/four.txt: a pickle\n"


def test_only_damaged_files_are_fetched_again(site):
    site.run()
    site.asked.clear()
    (site.data / "b/one.txt").write_bytes(b"damaged")
    assert site.run() == 0
    assert site.asked == ["all.zip"]
    assert (site.data / "b/one.txt").read_bytes() == b"one"


def test_goes_on_after_failures(site, capsys):
    (site.files / "plain.txt").write_bytes(b"changed")
    (site.files / "all.zip").unlink()
    (site.files / "all.tgz").write_bytes(b"not an archive")
    assert site.run() == 1
    assert list(contents(site.data)) == ["a/body.txt"]
    assert site.asked.count("all.zip") == 1
    errors = capsys.readouterr().err.splitlines()[1:]
    assert [line.split(": ")[1] for line in errors] == [n for n in FILES if n != "a/body.txt"]
    assert "wrong checksum" in errors[0]


def test_a_failed_write_keeps_the_old_file(site, monkeypatch):
    fetch.write(site.data / "a/plain.txt", b"old")

    def full(path, content):
        path.write_text("par")
        raise OSError("no space left")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert site.run() == 1
    assert contents(site.data) == {"a/plain.txt": b"old"}


def test_only(site, capsys):
    assert site.run("--only", "a/plain", "c") == 0
    assert sorted(contents(site.data)) == ["a/plain.txt", "c/three.txt"]
    with pytest.raises(SystemExit):
        site.run("--only", "a", "typo")
    assert "'typo'" in capsys.readouterr().err


def test_a_file_without_a_source_can_be_supplied(site):
    assert site.run("--only", "d") == 1
    fetch.write(site.data / "d/four.txt", b"four")
    assert site.run("--only", "d") == 0


def test_default_folder_and_a_mirror_by_address(site, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert fetch.main(["--mirror", site.mirror.as_uri() + "/"], site.index) == 0
    assert contents(tmp_path / "cache/gwmatch/data").keys() == FILES.keys()


def test_links_are_not_followed():
    with pytest.raises(ValueError, match="no file link"):
        fetch.member(tar(link="in/three"), "link")


def test_conversions():
    assert fetch.rotated(b"a\nb\nc\n", 1) == b"c\na\nb\n"
    assert fetch.markers(b'markers:\n  - "26:13"  #paw\n  - "7:4"') == b"26 13\n7 4\n"
    stack = np.load(io.BytesIO(fetch.matrices(b"id,d_0_1,d_0_2,d_1_2\n9,1,2,3.5\n")))
    assert stack.dtype == np.float32 and stack.tolist() == [[[0, 1, 2], [1, 0, 3.5], [2, 3.5, 0]]]
    raw = npz(e=[[10, 2, 1, 0], [2, 10, 1, 3]], x=[[1.0, 2], [3, 4]], p=[[5, 1]], q=[[0, 7]])
    assert fetch.edges(raw, "e") == b"0 3\n2 10\n"
    assert fetch.merged(raw, "p", "q") == b"0 7\n5 1\n"
    x = np.load(io.BytesIO(fetch.features(raw, "x")))
    assert x.dtype == np.uint8 and x.tolist() == [[1, 2], [3, 4]]


def test_nothing_is_unpickled():
    with pytest.raises(ValueError, match="allow_pickle"):
        fetch.features(npz(x=np.array([{}])), "x")


def test_the_index_is_well_formed():
    sets = tomllib.loads(fetch.INDEX.read_text("utf-8")).values()
    names = [name for group in sets for name in group["files"]]
    assert len(names) == len(set(names))
    for group in sets:
        assert group["credit"] and group["terms"]
        for name, entry in group["files"].items():
            assert re.fullmatch(r"(\w[\w.-]*/)+\w[\w.-]*", name)
            assert re.fullmatch("[0-9a-f]{64}", entry["sha256"])
            if "unavailable" not in group:
                assert group["checked"]
                pinned = r"[^/]+/[^/]+/(HEAD|[0-9a-f]{40})/.+"
                assert re.fullmatch(pinned, fetch.source_of(group, entry))
                assert entry.get("convert", ["headless"])[0] in fetch.CONVERSIONS
