"""Loads a workflow from `FILE.py:NAME` or `MODULE:NAME`, without letting the file start a run."""

import contextlib
import functools
import importlib.util
import os
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from queuety_mp.api import launch, origin
from queuety_mp.api.builder import Workflow
from queuety_mp.cli.sparing import settle_files
from queuety_mp.codec.modules import THIS_PACKAGE, place
from queuety_mp.errors import DefinitionError
from queuety_mp.text import suggestion

_NOT_MAIN = "__queuety_script__"


class _ReachedARun(BaseException):
    def __init__(self, job: launch.Job | None) -> None:
        self.job = job


def load(target: str, *, cwd: str | None = None, argv: Sequence[str] = ()) -> Any:
    """What `target` names, or with no name the workflow of the file's first run.

    The file is loaded in `cwd`, with `argv`, as it first was.
    """
    source, name = (
        target.rsplit(":", 1) if ":" in target and not target.endswith(".py") else (target, "")
    )
    is_file = source.endswith(".py") or os.sep in source
    if is_file and not os.path.isfile(source):
        raise DefinitionError(f"there is no file {source}")
    source = os.path.abspath(source) if is_file else source
    sys.path.insert(0, os.path.dirname(source) if is_file else os.getcwd())
    sys.argv = [source, *argv]
    origin.loaded_from = f"{source}:{name}" if name else source
    with contextlib.chdir(cwd if cwd and os.path.isdir(cwd) else "."):
        module, job = _load_file(source, name) if is_file else _load_module(source)
    if name:
        return _named(module, name, source)
    flows = {key: value for key, value in vars(module).items() if isinstance(value, Workflow)}
    if job:
        return Workflow(job.definition)
    if len(flows) == 1:
        return flows.popitem()[1]
    raise DefinitionError(
        f"say which workflow of {source}, as {source}:NAME. {suggestion('', flows)}"
    )


def _named(module: types.ModuleType, name: str, source: str) -> Any:
    if name in vars(module):
        return vars(module)[name]
    flows = [key for key, value in vars(module).items() if isinstance(value, Workflow)]
    hint = suggestion(name, flows) if flows else "It defines no workflow before its first run."
    raise DefinitionError(f"{source} has no {name!r}. {hint}")


def _load_file(path: str, name: str) -> tuple[types.ModuleType, launch.Job | None]:
    """A main guard is entered only if what is wanted is not to be had without it."""
    with open(path, "rb") as file:
        source = file.read()
    guarded = b"__main__" in source
    for module_name in [_NOT_MAIN, "__main__"] if name and guarded else ["__main__"]:
        module = types.ModuleType(module_name)
        module.__file__, module.__package__ = path, _package_of(path)
        sys.modules["__main__"] = sys.modules[module_name] = module
        job = _until_first_run(functools.partial(_execute, source, path, module), path)
        if name in vars(module):
            break
    return module, job


def _package_of(path: str) -> str | None:
    """So that relative imports work, as they do under `python -m`."""
    directory, names = os.path.dirname(path), []
    while os.path.exists(f"{directory}/__init__.py") and directory != "/":
        directory, name = os.path.split(directory)
        names.append(name)
    if names and directory not in sys.path:
        sys.path.append(directory)
    return ".".join(reversed(names)) or None


def _execute(source: bytes, path: str, module: types.ModuleType) -> None:
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))


def _load_module(name: str) -> tuple[types.ModuleType, launch.Job | None]:
    if not all(part.isidentifier() for part in name.split(".")):
        raise DefinitionError(f"{name!r} is neither FILE.py:NAME nor MODULE:NAME")
    job = _until_first_run(lambda: importlib.import_module(name), name)
    if name in sys.modules:
        return sys.modules[name], job
    # Workers could not import a module that starts a run, so it travels as a script does.
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return _load_file(spec.origin, "")


def _until_first_run(execute: Callable[[], object], source: str) -> launch.Job | None:
    def stop(job: launch.Job | None) -> NoReturn:
        settle_files()
        raise _ReachedARun(job)

    launch.intercept = stop
    try:
        with contextlib.redirect_stdout(sys.stderr):
            execute()
    except _ReachedARun as reached:
        return reached.job
    except (Exception, SystemExit) as error:
        frames = [(f.filename, f.lineno or 0) for f in traceback.extract_tb(error.__traceback__)]
        own = [
            f
            for f in frames
            if not f[0].startswith((THIS_PACKAGE, "<frozen")) and "importlib" not in f[0]
        ]
        where = f" at {place(own)}" if own else ""
        raise DefinitionError(
            f"loading {source} failed{where}: {type(error).__name__}: {error}"
        ) from None
    finally:
        launch.intercept = None
    return None
