"""The user's own code, named as package.module:name."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from spangate.errors import SpangateError

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".sh")
_INSTALLED = ("site-packages", "dist-packages", "node_modules")


def checked(name: str) -> str:
    if not re.fullmatch(f"{_DOTTED}:{_DOTTED}", name):
        raise ValueError(f"{name!r:.80} should be written like package.module:name")
    return name


def find(name: str, folders: Iterable[str], if_missing: str = "") -> Callable[..., Any]:
    """The folders stay on the path, since the code may import more when it runs.

    `if_missing` ends the error when a module is not found.
    """
    module, _, inner = name.partition(":")
    places = list(dict.fromkeys(folders))
    sys.path[:0] = [place for place in places if place not in sys.path]
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SpangateError(
            f"{name}: there is no module {error.name} in {places[0]} or installed{if_missing}"
        ) from None
    except (Exception, SystemExit) as error:
        raise SpangateError(f"{name}: importing {module} raised {described(error)}") from None
    found: Any = imported
    for part in inner.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise SpangateError(f"{name}: {module} has no function or class {inner}")
    function: Callable[..., Any] = found
    return function


def source_of(name: str, folders: Iterable[str]) -> list[Path]:
    """The code and prompts of the module's package, or those beside a lone module. Imports nothing."""
    top = re.split("[.:]", name)[0]
    spec = PathFinder.find_spec(top, [*folders, *sys.path]) or importlib.util.find_spec(top)
    if spec is None or spec.submodule_search_locations is None:
        return with_siblings(Path(spec.origin)) if spec and spec.has_location and spec.origin else []
    return sorted(path for root in spec.submodule_search_locations for path in _under(Path(root), ".py"))


def source_of_command(words: Sequence[str], cwd: Path) -> list[Path]:
    """That of the scripts and the `-m` modules that a command names."""
    modules = [name for flag, name in pairwise(words) if flag == "-m" and name.split(".")[0].isidentifier()]
    # Unlike Path.is_file, this takes a word that is too long to be a file's name.
    scripts = [with_siblings(path) for path in filter(os.path.isfile, (cwd / word for word in words))]
    return [*chain(*scripts, *(source_of(name, [str(cwd)]) for name in modules))]


def with_siblings(path: Path) -> list[Path]:
    """A script, and the scripts, packages and prompts that it could load from its own folder."""
    if path.suffix not in _SCRIPTS or path.parent.name in _INSTALLED:
        return [path]
    found: list[Path] = []
    for each in path.parent.glob("*"):
        if os.access(each / "__init__.py", os.R_OK) or (each.is_dir() and _is_prompt(each.name)):
            found += _under(each, path.suffix)
        elif each.is_file() and (each.suffix == path.suffix or _is_prompt(each.name)):
            found.append(each)
    return sorted(found)


def _under(root: Path, suffix: str) -> Iterator[Path]:
    for folder, inner, files in os.walk(root):
        inner[:] = [each for each in inner if each.isidentifier() and each not in ("__pycache__", *_INSTALLED)]
        for path in (Path(folder, file) for file in files):
            if (path.suffix == suffix or _is_prompt(str(path.relative_to(root.parent)))) and path.is_file():
                yield path


def _is_prompt(name: str) -> bool:
    """Other data stays out: a log or a database that the agent writes would make every resume impossible."""
    return "prompt" in name.lower() and not name.endswith((".log", ".jsonl", ".db"))


def described(error: BaseException) -> str:
    """Long text is left out and not cut short: redaction would not recognise half a secret."""
    frames, text = traceback.extract_tb(error.__traceback__), str(error)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}" + (f": {text}" if 0 < len(text) <= 1000 else "")
