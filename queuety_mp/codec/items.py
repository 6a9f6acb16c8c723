"""The items of a for-each, in pages.

A page holds small scalars as they are. Every other item is encoded by itself, so no two calls
share a mutable object, and an item that cannot be decoded fails only its own branch.
"""

import pickle
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from queuety_mp.codec.blobs import INLINE_LIMIT
from queuety_mp.codec.codec import Codec
from queuety_mp.errors import DefinitionError
from queuety_mp.records import Form, Items, Value
from queuety_mp.text import clip

_PAGE_ITEMS = 8192
_PAGE_BYTES = 1 << 20
_PAGES_KEPT = 4
_LONG_STRING = 4096
_LABEL_LENGTH = 120
_NUMBERS = frozenset({int, float, bool, type(None)})
_FLAT = _NUMBERS | {str}

Page = tuple[Sequence[Any], bool]  # its entries, and whether any of them is encoded


def spool(codec: Codec, source: Iterable[Any], limit: int) -> tuple[Items, dict[str, int]]:
    """Encode items as they come. Also returns the files written."""
    too_many = DefinitionError(f"there are more than {limit:,} items, which is max_items")
    if isinstance(source, range | list | tuple) and source[limit : limit + 1]:
        raise too_many
    total, starts = 0, []
    pages: list[Value] = []
    files: dict[str, int] = {}
    for page in _pages(codec, source, files):
        starts.append(total)
        total += len(page[0])
        if total > limit:
            raise too_many
        value = codec.encode(page, "items", 0 if pages else INLINE_LIMIT)
        if value.file:
            files[value.file] = value.size
        pages.append(value)
    return Items(total, starts, pages), files


def _pages(codec: Codec, source: Iterable[Any], files: dict[str, int]) -> Iterator[Page]:
    if isinstance(source, range):
        if source:
            yield source, False
        return
    items, index = iter(source), 0
    while True:
        entries: list[Any] = []
        size, encoded = 0, False
        for item in islice(items, _PAGE_ITEMS):
            kind = type(item)
            if kind in _NUMBERS:
                entries.append(item)
                continue
            if kind is str and len(item) < _LONG_STRING:
                size += len(item)
            else:
                item, encoded = _encode(codec, item, index + len(entries), files), True
                size += len(item)
            entries.append(item)
            if size > _PAGE_BYTES:
                break
        if not entries:
            return
        index += len(entries)
        yield entries, encoded


def _encode(codec: Codec, item: Any, index: int, files: dict[str, int]) -> Any:
    kind = type(item)
    if kind in (tuple, list, dict) and len(item) < 100:
        parts = [*item, *item.values()] if kind is dict else item
        if _FLAT.issuperset(map(type, parts)) and len(data := pickle.dumps(item, 5)) < INLINE_LIMIT:
            return data
    value = codec.encode(item, f"items[{index}]")
    if not value.file:
        return value.data
    files[value.file] = value.size
    return value.file, value.size


class ItemReader:
    def __init__(self, codec: Codec, items: Items) -> None:
        self._codec = codec
        self._items = items
        self._recent: dict[int, Page] = {}

    def slices(self, start: int, stop: int) -> Iterator[Page]:
        """The entries from `start` to `stop`, a page at a time and not yet decoded."""
        while start < stop:
            number = bisect_right(self._items.starts, start) - 1
            entries, encoded = self._page(number)
            first = self._items.starts[number]
            part = entries[start - first : stop - first]
            start += len(part)
            yield part, encoded

    def decode(self, entry: Any) -> Any:
        if type(entry) is bytes:
            return self._codec.decode(Value(Form.OBJECT, entry))
        if type(entry) is tuple:
            return self._codec.decode(Value(Form.OBJECT, b"", *entry))
        return entry

    def read(self, start: int, stop: int) -> list[Any]:
        items: list[Any] = []
        for entries, encoded in self.slices(start, stop):
            items.extend(map(self.decode, entries) if encoded else entries)
        return items

    def _page(self, number: int) -> Page:
        if number not in self._recent:
            if len(self._recent) >= _PAGES_KEPT:
                del self._recent[next(iter(self._recent))]
            self._recent[number] = self._codec.decode(Value(*self._items.pages[number]))
        return self._recent[number]


def label(item: Any) -> str:
    """A short way to name an item in a message."""
    import reprlib

    try:
        if type(item) in _FLAT:
            return clip(repr(item), _LABEL_LENGTH)
        if shape := getattr(item, "shape", None):
            return f"{type(item).__name__} of shape {shape}"
        short = reprlib.Repr()
        short.maxstring = short.maxother = _LABEL_LENGTH
        return clip(short.repr(item), _LABEL_LENGTH)
    except Exception:
        return f"a {type(item).__name__}"
