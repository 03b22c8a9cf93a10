"""The `wardwatch` command: parse, load the settings, run, and turn errors into one clear line."""

import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from wardwatch.cli.parser import build_parser
from wardwatch.models.errors import UserError


def main(arguments: Sequence[str] | None = None) -> None:
    options = build_parser().parse_args(arguments)
    from wardwatch.stream.logs import configure_logging
    from wardwatch.stream.settings import Settings, load_settings

    # Events are many small objects with no cycles. At the default pace, collecting takes a tenth of a bulk job.
    gc.set_threshold(100_000, 20, 20)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a form's name must print under any locale
        sys.stdout.reconfigure(errors="backslashreplace")
    # So that every way of being told to stop runs the same clean-up.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    try:
        configure_logging("info")
        overrides = {
            name: value for name, value in vars(options).items() if name.partition(".")[0] in Settings.__struct_fields__
        }
        settings = load_settings(options.config, overrides)
        configure_logging(settings.log_level, timestamps=options.command in ("worker", "dashboard"))
        module, function = options.run.split(":")
        getattr(import_module(f"wardwatch.cli.{module}"), function)(options, settings)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # the reader has gone, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        sys.exit(f"wardwatch: {error}")
