"""The `tierwheel` command: finds the subcommand, loads it alone, and reports its failure."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path

from tierwheel import __version__
from tierwheel.console import progress
from tierwheel.errors import TierwheelError, UsageError

# name: (the function that runs it, summary), the most used first.
_SPEEDING_UP = {
    "optimize": ("builder.commands.optimize:main", "Find and build what speeds up a command"),
    "release": ("builder.commands.release:main", "Publish that for the fleet, and update the lock"),
    "rollback": ("builder.commands.rollback:main", "Withdraw a build, and update the lock"),
    "status": ("builder.commands.status:main", "Show what each kind of host gets, and the gaps"),
}
_INSTALLING = {
    "install": ("client_plugin.commands.install:main", "Install packages at this host's tier"),
    "check": ("client_plugin.commands.check:main", "Find installed wheels of the wrong tier"),
    "doctor": ("client_plugin.commands.doctor:main", "Explain this host, or a wheel's fit"),
    "detect": ("client_plugin.commands.detect:main", "Print this host's tier"),
    "configure": ("client_plugin.commands.configure:main", "Save the index and token"),
    "run": ("client_plugin.commands.run:main", "Run a command with pip pointed at this tier"),
    "url": ("client_plugin.commands.url:main", "Print this host's index URL"),
}
_BUILDING = {
    "build": ("builder.commands.build:main", "Build a wheel for each tier"),
    "bench": ("builder.commands.bench:main", "Measure the tiers and the stock wheel"),
    "combine": ("builder.commands.combine:main", "Put a release's tiers into one wheel"),
    "publish": ("builder.commands.publish:main", "Upload a release's tiers as one commit"),
    "audit": ("builder.commands.audit:main", "Say which tier a wheel's machine code needs"),
    "compare": ("builder.commands.compare:main", "List what a wheel lacks beside the stock wheel"),
    "adopt": ("builder.commands.adopt:main", "Give a wheel built elsewhere its tier"),
    "cache": ("builder.commands.cache:main", "Prune the build cache"),
}
_MANAGING = {
    "list": ("client_plugin.commands.list:main", "List the index's projects, or one's files"),
    "yank": (
        "client_plugin.commands.withdraw:yank",
        "Steer installers from a release or tier",
    ),
    "unyank": ("client_plugin.commands.withdraw:unyank", "Undo a yank"),
    "block": ("client_plugin.commands.block:block", "Shut out a project or some of its versions"),
    "unblock": ("client_plugin.commands.block:unblock", "Lift a block"),
    "allow": ("client_plugin.commands.block:allow", "Let a version through the index's cooldown"),
    "overlay": (
        "client_plugin.commands.overlay:main",
        "Serve upstream's files beside your own",
    ),
    "delete": ("client_plugin.commands.withdraw:delete", "Remove a release or tier for good"),
}
_OPERATING = {
    "serve": ("index_server.commands.serve:main", "Run the index"),
    "token": ("index_server.commands.token:main", "Create, list and revoke access tokens"),
    "trust": ("index_server.commands.trust:main", "Let CI jobs publish with no secret"),
    "store": ("index_server.commands.store:main", "Verify, clean, copy or fill a store"),
}
COMMANDS_BY_JOB = {
    "Speed up an application": _SPEEDING_UP,
    "Install on a host": _INSTALLING,
    "Build and measure by hand": _BUILDING,
    "Manage what is published": _MANAGING,
    "Run the index": _OPERATING,
}
COMMANDS = {name: entry for job in COMMANDS_BY_JOB.values() for name, entry in job.items()}
EXTRA_OF_PART = {"builder": "build", "index_server": "server"}


def main(argv: list[str] | None = None) -> int:
    try:
        exit_code = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return exit_code
    except TierwheelError as error:
        progress(f"error: {error}")
        return error.exit_code
    except BrokenPipeError:
        # The reader has left, as `head` does. Python's last flush must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        progress(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        progress("interrupted")
        return 130


def _dispatch(argv: list[str]) -> int:
    match argv:
        case []:
            progress(_help())
            return UsageError.exit_code
        case ["-h" | "--help" | "help", *_]:
            print(_help())
            return 0
        case ["-V" | "--version"]:
            print(f"tierwheel {__version__}")
            return 0
        case _:
            return _load(argv[0])(argv[1:])


def _load(name: str) -> Callable[[list[str]], int]:
    if name not in COMMANDS:
        raise UsageError(f"there is no command {name!r}. Choose from: {', '.join(COMMANDS)}")
    module, _, function = COMMANDS[name][0].partition(":")
    part = module.partition(".")[0]
    load_part(part)
    try:
        command: Callable[[list[str]], int] = getattr(import_module(module), function)
    except ModuleNotFoundError as error:
        extra = EXTRA_OF_PART.get(part)
        if extra is None:
            raise
        raise TierwheelError(
            f"`tierwheel {name}` needs the {extra!r} extra ({error.name} is missing). "
            f"In Tierwheel's own environment, run: pip install 'tierwheel[{extra}]'"
        ) from error
    return command


def load_part(name: str) -> None:
    """From beside this package, since a user's own `builder.py` may come first on the path."""
    spec = PathFinder.find_spec(name, [str(Path(__file__).parents[1])])
    if name not in sys.modules and spec and spec.loader:
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _help() -> str:
    lines = ["usage: tierwheel COMMAND [ARGS...]", ""]
    lines += ["Give every machine the fastest build that its CPU can run.", ""]
    for job, commands in COMMANDS_BY_JOB.items():
        lines += [f"{job}:", *(f"  {name:<10} {does}" for name, (_, does) in commands.items()), ""]
    return "\n".join([*lines, "For a command's options and an example: tierwheel COMMAND --help"])
