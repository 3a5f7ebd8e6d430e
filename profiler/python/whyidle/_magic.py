"""The `%%whyidle` cell magic."""

from __future__ import annotations

import argparse
import shlex
import sys
from typing import Any, NoReturn

from ._profile import Profile
from ._program import Error
from ._recorder import profile


class Flags(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(prog="%%whyidle", add_help=False)
        self.add_argument("--device", type=str.lower, choices=["gpu", "cpu"], default="gpu")
        self.add_argument("-o", "--output", metavar="FILE")

    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}. Write: %%whyidle [--device cpu] [-o FILE]")


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext whyidle`. Importing the package does the same."""

    def whyidle(line: str, cell: str) -> Profile:
        """Profiles the cell: %%whyidle [--device cpu] [-o FILE]"""
        flags = Flags().parse_args(shlex.split(line))
        source = shell.transform_cell(cell)
        code = shell.compile(source, shell.compile.cache(source), "exec")
        with profile(flags.output, device=flags.device) as result:
            exec(code, shell.user_global_ns, shell.user_ns)
        return result

    shell.register_magic_function(whyidle, "cell")


def register_in_running_ipython() -> None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is not None:
        load_ipython_extension(shell)
