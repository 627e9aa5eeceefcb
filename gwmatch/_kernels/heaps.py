"""A binary heap in two arrays, from slot 1. The caller keeps its size, and room for two more."""

from numpy.typing import NDArray

from .compiler import strict


@strict
def _push(keys: NDArray, items: NDArray, size: int, key: float, item: int) -> int:
    slot = size + 1
    while slot > 1 and (
        keys[slot >> 1] > key or (keys[slot >> 1] == key and items[slot >> 1] > item)
    ):
        keys[slot], items[slot], slot = keys[slot >> 1], items[slot >> 1], slot >> 1
    keys[slot], items[slot] = key, item
    return size + 1


@strict
def _pop(keys: NDArray, items: NDArray, size: int) -> int:
    """Drop the least key, which is in slot 1; among equal keys, the least item."""
    key, item, slot = keys[size], items[size], 1
    while 2 * slot < size:
        child = 2 * slot
        left, right = keys[child], keys[child + 1]
        child += (right < left) | ((right == left) & (items[child + 1] < items[child]))
        if keys[child] > key or (keys[child] == key and items[child] >= item):
            break
        keys[slot], items[slot], slot = keys[child], items[child], child
    keys[slot], items[slot] = key, item
    return size - 1
