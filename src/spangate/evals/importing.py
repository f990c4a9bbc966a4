"""The user's own code, named as package.module:name."""

import importlib
import re
import sys
import traceback
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from spangate.errors import SpangateError

_DOTTED = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"


def checked(name: str) -> str:
    if not re.fullmatch(f"{_DOTTED}:{_DOTTED}", name):
        raise ValueError(f"{name!r:.80} should be written like package.module:name")
    return name


def find(name: str, folders: Iterable[str]) -> Callable[..., Any]:
    """The folders stay on the path, since the code may import more when it runs."""
    module, _, inner = name.partition(":")
    places = list(dict.fromkeys(folders))
    sys.path[:0] = [place for place in places if place not in sys.path]
    try:
        imported = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise SpangateError(f"{name}: there is no module {error.name} in {places[0]} or installed") from None
    except (Exception, SystemExit) as error:
        raise SpangateError(f"{name}: importing {module} raised {described(error)}") from None
    found: Any = reduce(lambda owner, part: getattr(owner, part, None), inner.split("."), imported)
    if not callable(found):
        raise SpangateError(f"{name}: {module} has no function or class {inner}")
    function: Callable[..., Any] = found
    return function


def source_of(name: str, folders: Iterable[str]) -> list[Path]:
    """The module's file, if it is in one of the folders."""
    relative = name.partition(":")[0].replace(".", "/")
    options = (Path(folder, relative + ending) for folder in folders for ending in (".py", "/__init__.py"))
    return [path for path in options if path.is_file()][:1]


def described(error: BaseException) -> str:
    """Long text is left out and not cut short: redaction would not recognise half a secret."""
    frames, text = traceback.extract_tb(error.__traceback__), str(error)
    place = f" at {Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    return f"{type(error).__name__}{place}" + (f": {text}" if 0 < len(text) <= 1000 else "")
