"""Builds spangate-client from the source tree of the whole product."""

from pathlib import Path
from runpy import run_path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedSource(BuildHookInterface):
    def initialize(self, version, build_data):
        here = Path(self.root)
        # A source distribution carries its own copy of the files.
        source = (here if (here / "PKG-INFO").exists() else here.parent) / "src"
        prefix = "src/" if self.target_name == "sdist" else ""
        for file in run_path(str(here / "modules.py"))["files"](source):
            build_data["force_include"][str(source / file)] = prefix + file.as_posix()
