"""The `distopt` command. Each command imports what it needs when it runs, so --help is instant."""

import errno
import gc
import os
import sys
from typing import Any

import click

from distopt import __version__
from distopt.cli import cluster, jobs, models, searches
from distopt.cli.common import print_error
from distopt.cli.interrupts import get_exit_code, install_handlers
from distopt.errors import DistoptError, InputError
from distopt.system.files import is_disk_full
from distopt.system.parallelism import set_thread_environment_defaults
from distopt.system.streams import ignore_write_errors, is_stream_closed, open_missing_streams


class _CommandGroup(click.Group):
    """Lists commands in the order of registration, and maps exceptions to exit codes."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DistoptError as error:
            print_error(str(error))
            ctx.exit(2 if isinstance(error, InputError) else 1)
        except MemoryError:
            print_error(
                "This machine ran out of memory. Use fewer rows or columns, or a larger machine."
            )
            ctx.exit(1)
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            print_error(_describe_os_error(error))
            ctx.exit(1)
        except KeyboardInterrupt as interrupt:
            ctx.exit(get_exit_code(interrupt))


def _describe_os_error(error: OSError) -> str:
    if is_disk_full(error):
        return f"{error}. The disk is full; free some space."
    return f"{error}. Check the path and its permissions."


@click.group(
    cls=_CommandGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="distopt")
def distopt() -> None:
    """Find the best LightGBM parameters, learning-rate schedule and model for a table.

    \b
    To begin:
      distopt demo
      distopt run train.csv --target COLUMN --out model
    """


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def print_completion_script(shell: str) -> None:
    """Print a shell's completion script.

    For example, in ~/.bashrc: eval "$(distopt completion bash)"
    """
    from click.shell_completion import shell_complete

    shell_complete(distopt, {}, "distopt", "_DISTOPT_COMPLETE", f"{shell}_source")


for _command in (
    *searches.COMMANDS,
    *jobs.COMMANDS,
    *models.COMMANDS,
    *cluster.COMMANDS,
    print_completion_script,
):
    distopt.add_command(_command)


def main() -> None:
    open_missing_streams()
    sys.stderr = ignore_write_errors(sys.stderr)
    install_handlers()
    set_thread_environment_defaults()
    gc.set_threshold(100_000)  # imports and reports make many objects and few cycles
    try:
        distopt(prog_name="distopt")
    except SystemExit as exit_request:
        exit_code = int(exit_request.code or 0)
        try:
            sys.stdout.flush()
        except OSError as error:
            if exit_code == 0 and not is_stream_closed(error):
                print_error(_describe_os_error(error))
                exit_code = 1
        sys.stderr.flush()
        # Every resource is closed, and a normal exit would wait 0.5 s for pymongo's threads.
        os._exit(exit_code)
