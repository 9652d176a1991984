"""Writes docs/reference/commands.md from the commands' own parsers. `make docs` runs it."""

import argparse
import re
from collections import Counter
from unittest import mock

from tests.support.programs import ROOT
from tierwheel import cli

PAGE = ROOT / "docs" / "reference" / "commands.md"
OPENING = """\
# Commands

<!-- `make docs` writes this page from the commands' parsers. Change those, not this file. -->

`tierwheel COMMAND --help` also shows examples. Results go to standard output, and progress to
standard error. The exit code is 0 when the job is done, 1 when it failed or found a problem, and 2
for bad usage."""
# An option that means the same to this many commands is described once.
SHARED_BY = 4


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
    """Its spelling and its meaning."""
    choices = action.choices and "|".join(map(str, action.choices))
    value = "" if action.nargs == 0 else action.metavar or choices or action.dest.upper()
    spelling = f"{', '.join(action.option_strings)} {value}".strip()
    assert action.help, f"{spelling} needs a help text"
    return f"`{spelling}`", markdown(action.help % vars(action))


def table_of(rows):
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
    return "\n".join(["| Argument | Meaning |", "|---|---|", *(f"| {line} |" for line in lines)])


def sections_of(parser, summary, depth=2):
    """A heading, a sentence and rows for a command, and then for each of its actions."""
    rows, actions = [], []
    for each in parser._actions:
        if isinstance(each, argparse._SubParsersAction):
            for choice in each._choices_actions:
                actions += sections_of(each.choices[choice.dest], choice.help, depth + 1)
        elif each.dest != "help" and each.help != argparse.SUPPRESS:
            rows.append(row_of(each))
    sentence = parser.description or summary
    sentence = f"{sentence[0].upper()}{sentence[1:].rstrip('.')}."
    if len(actions) > 1:
        rows += [row for row in actions[0][2] if all(row in own for _, _, own in actions)]
        actions = [(*head, [row for row in own if row not in rows]) for *head, own in actions]
        sentence += " These options go after any of its actions." if rows else ""
    return [(f"{'#' * depth} {parser.prog}", markdown(sentence), rows), *actions]


def shared_among(sections):
    """Of one spelling, only the commonest meaning."""
    options = Counter(row for _, _, rows in sections for row in rows if row[0].startswith("`-"))
    shared = {}
    for (spelling, meaning), count in options.most_common():
        if count >= SHARED_BY:
            shared.setdefault(spelling, meaning)
    return sorted(shared.items())


def text():
    sections = []
    for name, (_, summary) in cli.COMMANDS.items():
        sections += sections_of(parser_of(name), summary)
    shared = shared_among(sections)
    blocks = [OPENING]
    for job, commands in cli.COMMANDS_BY_JOB.items():
        links = ", ".join(f"[`{name}`](#tierwheel-{name})" for name in commands)
        blocks.append(f"**{job}:** {links}")
    blocks += ["## Shared options", "Each command names those that it takes.", table_of(shared)]
    for heading, sentence, rows in sections:
        blocks += [heading, sentence]
        if own := [row for row in rows if row not in shared]:
            blocks.append(table_of(own))
        if flags := [re.search(r"--[\w-]+", row[0])[0] for row in rows if row in shared]:
            blocks.append("[Shared](#shared-options): " + ", ".join(f"`{f}`" for f in flags) + ".")
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(text())
