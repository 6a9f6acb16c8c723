"""The items of a for-each, in pages.

A page holds small immutable items as they are. Any other is encoded by itself, so no two calls
share a mutable object, and an item that cannot be decoded fails only its own branch.
"""

import functools
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from queuety_mp.codec.blobs import INLINE_LIMIT
from queuety_mp.codec.codec import Codec
from queuety_mp.codec.quick import Familiar, QuickPickler
from queuety_mp.errors import DefinitionError
from queuety_mp.records import Form, Items, Value
from queuety_mp.text import clip

_PAGE_ITEMS = 8192
_PAGE_BYTES = 1 << 20
_PAGES_KEPT = 4
_OBJECT_WEIGHT = 512  # every worker decodes whole pages, so pages of objects are shorter
_IMMUTABLE_NAMES = ("PosixPath", "PurePosixPath", "Decimal", "UUID")
_LONG_STRING = 4096
_SMALL = 1 << 14
_LABEL_LENGTH = 120
_NUMBERS = frozenset({int, float, bool, type(None)})
_FLAT = _NUMBERS | {str}

Page = tuple[Sequence[Any], bool]  # its entries, and whether any of them is encoded
_StoredPage = tuple[Sequence[Any], bool | type]  # or the type to make of each entry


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
        value = codec.encode(_compact(page), "items", 0 if pages else INLINE_LIMIT)
        if value.file:
            files[value.file] = value.size
        pages.append(value)
    return Items(total, starts, pages), files


def _compact(page: Page) -> _StoredPage:
    """Paths are slow to unpickle, so a worker makes only its own, from their text."""
    entries, _ = page
    kind = type(entries[0])
    if kind.__module__.startswith("pathlib") and set(map(type, entries)) == {kind}:
        return list(map(str, entries)), kind
    return page


def _pages(codec: Codec, source: Iterable[Any], files: dict[str, int]) -> Iterator[Page]:
    if isinstance(source, range):
        if source:
            yield source, False
        return
    items, index, encoder = iter(source), 0, _ItemEncoder(codec, files)
    while True:
        # Only a sequence can be read ahead: a generator may change what it has already yielded.
        ahead = source[index : index + _PAGE_ITEMS] if type(source) is list else []
        if ahead and _NUMBERS.issuperset(map(type, ahead)):
            page: Page = list(islice(items, len(ahead))), False
        else:
            page = _page(islice(items, _PAGE_ITEMS), index, encoder)
        if not page[0]:
            return
        index += len(page[0])
        yield page


def _page(items: Iterator[Any], first: int, encoder: "_ItemEncoder") -> Page:
    entries: list[Any] = []
    size, encoded = 0, False
    for item in items:
        kind: Any = type(item)
        if kind is str and len(item) < _LONG_STRING:
            size += len(item)
        elif kind in _NUMBERS:
            pass
        elif _is_immutable(kind):
            size += _OBJECT_WEIGHT
        else:
            item, encoded = encoder.encode(item, first + len(entries)), True
            size += len(item)
        entries.append(item)
        if size > _PAGE_BYTES:
            break
    return entries, encoded


@functools.lru_cache(maxsize=16)
def _is_immutable(kind: Any) -> bool:
    home = str(kind.__module__).partition(".")[0]
    if home == "numpy":
        return any(base.__name__ == "number" for base in kind.__mro__)
    return home in ("pathlib", "decimal", "uuid") and kind.__name__ in _IMMUTABLE_NAMES


class _ItemEncoder:
    def __init__(self, codec: Codec, files: dict[str, int]) -> None:
        self._codec = codec
        self._files = files
        self._familiar = Familiar(codec.definitions)
        self._written: list[bytes] = []
        self.write = self._written.append
        self._quick: QuickPickler | None = None

    def encode(self, item: Any, index: int) -> Any:
        if quick := self._quick:
            try:
                quick.dump(item)
                quick.clear_memo()
                if len(self._written) == 1 and len(self._written[0]) < _SMALL:
                    return self._written.pop()
            except Exception:  # the full pickler will manage, or say what is wrong
                pass
            self._written.clear()
        value = self._codec.encode(item, f"items[{index}]", familiar=self._familiar)
        # After a large item the next is likely large too, and not worth pickling twice.
        self._quick = QuickPickler(self, self._familiar) if 0 < len(value.data) < _SMALL else None
        if not value.file:
            return value.data
        self._files[value.file] = value.size
        return value.file, value.size


class ItemReader:
    def __init__(self, codec: Codec, items: Items) -> None:
        self._codec = codec
        self._items = items
        self._recent: dict[int, _StoredPage] = {}

    def slices(self, start: int, stop: int) -> Iterator[Page]:
        """The entries from `start` to `stop`, a page at a time and not yet decoded."""
        while start < stop:
            number = bisect_right(self._items.starts, start) - 1
            entries, form = self._page(number)
            first = self._items.starts[number]
            part = entries[start - first : stop - first]
            start += len(part)
            yield (list(map(form, part)), False) if callable(form) else (part, form)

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

    def _page(self, number: int) -> _StoredPage:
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
