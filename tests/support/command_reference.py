"""Writes docs/reference/commands.md from the commands' own parsers. `make docs` runs it."""

import argparse
import re
from unittest import mock

from tests.support.programs import ROOT
from tierwheel import cli

PAGE = ROOT / "docs" / "reference" / "commands.md"
OPENING = """\
# Commands

<!-- `make docs` writes this page from the commands' parsers. Change those, not this file. -->

`tierwheel COMMAND --help` prints the same text. Results go to standard output, and progress to
standard error. The exit code is 0 when the job is done, 1 when it failed or found a problem, and 2
for bad usage."""


class Found(Exception):
    pass


def parser_of(command):
    """Each command builds its parser when it runs, so this stops it as it starts to parse."""

    def stop(parser, *_, **__):
        raise Found(parser)

    with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
        try:
            cli.main([command, "--help"])
        except Found as found:
            return found.args[0]
    raise AssertionError(f"tierwheel {command} parses no arguments")


def markdown(text):
    """Flags, variables and paths become code, and the rest stays text."""
    code = r"`[^`]+`|(?<![\w-])--[a-z][\w-]*|\b[A-Z]+_[A-Z_*]+\b|(?<!\S)[~.]?/[\w./*<>-]*[\w/]"
    parts = re.split(f"({code})", " ".join(text.split()))
    parts[::2] = (re.sub(r"([*<_])", r"\\\1", part) for part in parts[::2])
    parts[1::2] = (f"`{part.strip('`')}`" for part in parts[1::2])
    return "".join(parts)


def row_of(action):
    choices = action.choices and "|".join(map(str, action.choices))
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    spelling = f"{', '.join(action.option_strings)} {value}".strip()
    assert action.help, f"{spelling} needs a help text"
    cells = [f"`{spelling}`", markdown(action.help % vars(action))]
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section_of(parser, summary, depth):
    yield f"{'#' * depth} {parser.prog}"
    sentence = parser.description or summary
    yield markdown(f"{sentence[0].upper()}{sentence[1:].rstrip('.')}.")
    shown = [each for each in parser._actions if each.dest != "help"]
    groups = [each for each in shown if isinstance(each, argparse._SubParsersAction)]
    if parser.epilog and not groups:
        yield "\n".join(["```sh", *(line[2:] for line in parser.epilog.splitlines()[1:]), "```"])
    rows = [row_of(a) for a in shown if a not in groups and a.help != argparse.SUPPRESS]
    if rows:
        yield "\n".join(["| Argument | Meaning |", "|---|---|", *rows])
    for group in groups:
        for choice in group._choices_actions:
            yield from section_of(group.choices[choice.dest], choice.help, depth + 1)


def text():
    blocks = [OPENING]
    for job, commands in cli.COMMANDS_BY_JOB.items():
        links = ", ".join(f"[`{name}`](#tierwheel-{name})" for name in commands)
        blocks.append(f"**{job}:** {links}")
    for name, (_, summary) in cli.COMMANDS.items():
        blocks += section_of(parser_of(name), summary, 2)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
