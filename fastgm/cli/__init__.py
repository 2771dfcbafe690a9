"""The command line. Each module in `commands` adds one subcommand and computes nothing itself."""

from fastgm.cli.app import main

__all__ = ["main"]
