"""Errors and notices as single lines, in the terms of the command line."""

import gc
import logging
import shlex
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from spotweave.messages import UNSET, Option, spelled_by

# The flags that stand for a keyword with the value False.
OPPOSITES = {"slice_key": "one_slice", "batch_key": "no_correction", "layer": "views_only"}
_MISTAKES = (ValueError, KeyError, OSError, MemoryError, FloatingPointError, ModuleNotFoundError)


class Command(click.Command):
    """A command whose failures and notices are one line each, unless ``--debug`` is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params.append(click.Option(["--debug"], is_flag=True, help="Show tracebacks and libraries' warnings."))

    def invoke(self, ctx: click.Context) -> object:
        """Run the command."""
        debug = ctx.params.pop("debug")
        handler = _Notices()
        logger = logging.getLogger("spotweave")
        logger.addHandler(handler)
        # Job schedulers stop a run with SIGTERM, which would otherwise leave its scratch folder behind.
        on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
        # Importing the libraries makes millions of lasting objects, which the collector would scan again and again.
        thresholds = gc.get_threshold()
        gc.set_threshold(20_000)
        try:
            with warnings.catch_warnings(action="default" if debug else "ignore"), spelled_by(self.spell):
                return super().invoke(ctx)
        except (click.ClickException, click.Abort):
            raise
        except Exception as error:
            if debug:
                raise
            raise click.ClickException(_describe(error)) from error
        finally:
            gc.set_threshold(*thresholds)
            logger.removeHandler(handler)
            signal.signal(signal.SIGTERM, on_terminate or signal.SIG_DFL)

    def spell(self, option: Option) -> str:
        """An option of the library as this command's flag, if it has one."""
        flags = {param.name: param.opts[0] for param in self.params if isinstance(param, click.Option)}
        if option.value is False:
            return flags.get(OPPOSITES.get(option.name, ""), option.as_keyword())
        if option.name not in flags:
            return option.as_keyword()
        if option.value is UNSET or option.value is True:
            return flags[option.name]
        if isinstance(option.value, dict):
            values = [f"{name}={value}" for name, value in option.value.items()]
        elif isinstance(option.value, list):
            values = option.value
        else:
            values = [str(option.value)]
        return " ".join(f"{flags[option.name]} {shlex.quote(str(value))}" for value in values)


class Group(click.Group):
    """A group of `Command` whose usage errors are one line too."""

    command_class = Command

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        """Parse the group's own arguments."""
        with _without_usage():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> object:
        """Parse and run the chosen command."""
        with _without_usage():
            return super().invoke(ctx)


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self._shown:
            self._shown.add(text)
            click.echo(f"Note: {one_line(text)}", err=True)


def _describe(error: Exception) -> str:
    """An error as one line. Its type is named only if it is not one that a user's mistake causes."""
    text = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    if isinstance(error, OSError):
        text = text.removeprefix(f"[Errno {error.errno}] ")
    if not (text and isinstance(error, _MISTAKES)):
        text = f"{type(error).__name__}: {text} (--debug shows where)."
    return one_line(text)


def one_line(text: str) -> str:
    """Text without line breaks, and without characters that a terminal would act on."""
    return "".join(filter(str.isprintable, " ".join(text.split())))


@contextmanager
def _without_usage() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        raise click.UsageError(" ".join(error.format_message().split()) + hint) from error
