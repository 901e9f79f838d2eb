"""The ``spotweave`` command. Its modules import the library only inside a command, so that ``--help`` is instant."""

from ._commands import main

__all__ = ["main"]
