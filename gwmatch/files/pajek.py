"""Pajek, read here because networkx merges equal labels, and loses lists and mixed directions."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np

from ..adapters.graph import Edges
from .decoding import claimed, text
from .graphs import chosen
from .tables import as_labels

WORD = re.compile(r'"([^"]*)"|(\S+)')
LINKS = "*edges", "*arcs", "*edgeslist", "*arcslist", "*matrix"
# A project also holds these, each with a *Vertices section of its own.
OTHERS = "*partition", "*vector", "*permutation", "*cluster", "*hierarchy"


class Section(NamedTuple):
    keyword: str
    arguments: list[str]
    rows: dict[int, list[str]]  # by line


class Link(NamedTuple):
    line: int
    tail: int
    head: int
    weight: float | None
    directed: bool


def parse(data: bytes, key: str | None) -> Edges:
    source = text(data)
    names, networks = _networks(source)
    vertices, *sections = networks[chosen(names, key)]
    try:
        n, *first_mode = map(int, vertices.arguments[:2])
        named = {int(row[0]): row[:2][-1] for row in vertices.rows.values()}
    except ValueError:
        raise ValueError("it is not a valid Pajek file: see its *Vertices") from None
    claimed(n, "vertices")
    if not sections:
        raise ValueError("it has no *Edges, *Arcs or *Matrix after its vertices; it is cut short")
    links: list[Link] = []
    for section in sections:
        links += _matrix(section, n, *first_mode) if section[0] == "*matrix" else _listed(section)
    if strays := [link.line for link in links if not (1 <= link.tail <= n >= link.head >= 1)]:
        raise ValueError(f"line {strays[0]} names a vertex outside 1 to {n}")
    bare = [link.line for link in links if link.weight is None]
    if len(links) > 2 and bare == [source.count("\n") + 1]:
        raise ValueError(f"line {bare[0]} alone has no weight, and no end; it is cut short")
    weighted, directed = len(bare) < len(links), any(link.directed for link in links)
    if directed:
        both_ways = [link for link in links if not link.directed and link.tail != link.head]
        links += [link._replace(tail=link.head, head=link.tail) for link in both_ways]
    tails, heads = np.array([link[1:3] for link in links], np.int64).reshape(-1, 2).T - 1
    values = np.array([1.0 if link.weight is None else link.weight for link in links])
    complete = len({*named.values()}) == len(named) == n and all(1 <= k <= n for k in named)
    labels = as_labels([named[k] for k in range(1, n + 1)]) if complete else range(1, n + 1)
    return Edges(labels, tails, heads, values if weighted else None, None if directed else False)


def _networks(source: str) -> tuple[list[str | None], list[list[Section]]]:
    """Their names, and their sections from *Vertices on."""
    names: list[str | None] = []
    networks: list[list[Section]] = []
    section, title, skipping = Section("", [], {}), None, False
    for number, line in enumerate(source.split("\n"), 1):
        words = [quoted or bare for quoted, bare in WORD.findall(line)]
        if not words or words[0].startswith("%"):
            continue
        if not words[0].startswith("*"):
            section.rows[number] = words
            continue
        before, section = section.keyword, Section(words[0].lower(), words[1:], {})
        if section.keyword == "*network":
            title = " ".join(section.arguments)
        elif section.keyword == "*vertices" and not (skipping := before in OTHERS):
            names.append(title)
            networks.append([section])
            title = None
        elif section.keyword in LINKS and networks and not skipping:
            networks[-1].append(section)
        elif any(known.startswith(section.keyword) for known in LINKS) and not skipping:
            raise ValueError(f"it is not a valid Pajek file: see line {number}")
    if not networks:
        raise ValueError("it is not a valid Pajek file: it has no *Vertices")
    return names, networks


def _listed(section: Section) -> list[Link]:
    links, directed = [], section.keyword.startswith("*arcs")
    for line, (tail, *rest) in section.rows.items():
        try:
            if section.keyword.endswith("list"):
                links += [Link(line, int(tail), int(head), None, directed) for head in rest]
            else:
                weight = float(rest[1]) if len(rest) > 1 and not rest[1].isalpha() else None
                links.append(Link(line, int(tail), int(rest[0]), weight, directed))
        except (ValueError, IndexError):
            raise ValueError(f"line {line} is not valid under {section.keyword}") from None
    return links


def _matrix(section: Section, n: int, first_mode: int = 0) -> list[Link]:
    """With two modes, rows are the vertices of the first and columns those of the second."""
    height, width = first_mode or n, n - first_mode
    cells = [(line, cell) for line, row in section.rows.items() for cell in row]
    if len(cells) != height * width:
        raise ValueError(
            f"its *Matrix has {len(cells):,} entries, not {height:,} x {width:,}; "
            "the file is damaged or cut short"
        )
    return [
        Link(line, k // width + 1, first_mode + k % width + 1, float(cell), not first_mode)
        for k, (line, cell) in enumerate(cells)
        if float(cell)
    ]
