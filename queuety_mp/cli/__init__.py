"""The `queuety-mp` command."""

import os
import signal
import sys

import click

from queuety_mp import __version__
from queuety_mp.api import origin
from queuety_mp.cli import inspecting, running, tidying
from queuety_mp.errors import QueuetyError, StoreError

USAGE = 2


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="queuety-mp")
def commands() -> None:
    """Run, watch and resume batch jobs.

    \b
    Example:
      queuety-mp run index.py:flow --set site_id=42
      queuety-mp resume
    """


for module in (running, inspecting, tidying):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            commands.add_command(command)


def main() -> None:
    origin.running_as_command = True
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(_exit_status())


def _exit_status() -> int:
    try:
        with commands.make_context("queuety-mp", sys.argv[1:]) as context:
            commands.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as leaving:
        return leaving.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return USAGE
    except click.ClickException as error:
        origin.tell(error.format_message())
        return error.exit_code
    except QueuetyError as error:
        origin.tell(str(error))
        return 1 if isinstance(error, StoreError) else USAGE
    except (KeyboardInterrupt, click.Abort):
        return 130
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
