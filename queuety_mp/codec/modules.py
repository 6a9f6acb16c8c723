"""Which modules a worker can import, and which of those are the user's own."""

import functools
import os
import sys
import types
import warnings
from collections.abc import Iterable
from importlib.machinery import PathFinder

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
THIS_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@functools.lru_cache(maxsize=1024)
def is_library(path: str) -> bool:
    installed = "/site-packages/" in path or "/dist-packages/" in path
    return installed or path.startswith((_STANDARD_LIBRARY, THIS_PACKAGE, "<frozen"))


def is_library_module(name: str) -> bool:
    return name.partition(".")[0] in sys.stdlib_module_names or is_library(
        file_of(sys.modules.get(name)) or ""
    )


def place(frames: list[tuple[str, int]]) -> str:
    """The innermost frame of the user's own code, as `file:line`."""
    own = [frame for frame in frames if not is_library(frame[0])] or frames
    return f"{os.path.basename(own[-1][0])}:{own[-1][1]}" if own else ""


def file_of(module: object) -> str | None:
    # Going through the dict spares lazy modules, which import on any attribute access.
    if isinstance(module, types.ModuleType):
        path = object.__getattribute__(module, "__dict__").get("__file__")
        return path if isinstance(path, str) else None
    return None


def is_importable(name: str) -> bool:
    """Whether a fresh interpreter with today's `sys.path` would find this same module."""
    top = name.partition(".")[0]
    if top == "__main__" or name not in sys.modules:
        return False
    if top in sys.stdlib_module_names or top == "queuety_mp":
        return True
    spec = getattr(sys.modules.get(top), "__spec__", None)
    if spec is None:
        return False
    return is_library(spec.origin or "") or find_origin(top) == (spec.origin or "")


def find_origin(name: str) -> str | None:
    """Where a module would come from, without importing it or its parents."""
    parts, places, spec = name.split("."), None, None
    for length in range(1, len(parts) + 1):
        if spec and not places:
            return None
        # A bare name, because the spec of a namespace package looks up its parent module.
        specs = (
            finder.find_spec(parts[length - 1], places)
            for finder in sys.meta_path
            if not spec or finder is PathFinder
        )
        if (spec := next(filter(None, specs), None)) is None:
            return None
        places = list(spec.submodule_search_locations or ())
    return (spec.origin or "") if spec else None


def survey(names: Iterable[str]) -> tuple[list[str], list[str]]:
    """The libraries, and the files of the user's own modules, that these modules draw in."""
    libraries, own_files, seen = [], set(), {"__main__"}
    pending = list(names)
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        module = sys.modules.get(name)  # absent if only a function's body imports it
        path = file_of(module) if module else find_origin(name)
        if path and is_library(path):
            libraries += [name] if module else []
        elif path and path.endswith(".py"):
            own_files.add(os.path.abspath(path))
            code = compiled(path)
            parent = name.rpartition(".")[0]
            package = name if path.endswith("/__init__.py") else parent
            pending.extend([parent or name, *(imported_by(code, package) if code else ())])
            values = list(vars(module).values()) if module else []
            pending.extend(filter(None, map(_home_of, values)))
    return sorted(libraries), sorted(own_files)


def compiled(path: str) -> types.CodeType | None:
    """A source file as it is now; None if it is gone. One that is broken counts by its text."""
    try:
        found = os.stat(path)
        return _compiled(path, found.st_ctime_ns, found.st_size)
    except OSError:
        return None


@functools.lru_cache(maxsize=1024)
def _compiled(path: str, *_version: int) -> types.CodeType:
    with open(path, "rb") as file:
        source = file.read()
    try:
        with warnings.catch_warnings(action="ignore"):
            return compile(source, path, "exec", dont_inherit=True, optimize=0)
    except (SyntaxError, ValueError):
        return compile(repr(source), path, "eval")


def _home_of(value: object) -> str | None:
    if issubclass(type(value), types.ModuleType):
        return str(object.__getattribute__(value, "__name__"))
    if issubclass(type(value), (type, types.FunctionType)):
        home = getattr(value, "__module__", None)
        return home if home in sys.modules else None
    return None


@functools.lru_cache(maxsize=1024)
def imported_by(code: types.CodeType, package: str | None) -> frozenset[str]:
    """The modules that this code, or any within it, may import."""
    import dis

    found = set()
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                base = package.rsplit(".", level.argval - 1)[0] if package and level.argval else ""
                module = ".".join(filter(None, [base, step.argval]))
                found |= {module, *(f"{module}.{name}" for name in names.argval or ())}
    nested = (imported_by(c, package) for c in code.co_consts if isinstance(c, types.CodeType))
    return frozenset(name for name in found if name[:1].isidentifier()).union(*nested)
