"""Fills `{name}` in a recipe's commands and values."""

import re
import shlex
import subprocess
from collections.abc import Iterable, Mapping, Sequence

from builder.inputs.recipes.targets import WINDOWS, Target

FLAG_PLACEHOLDERS = ("gcc_flags", "msvc_flags", "bazel_flags")
TEST_PLACEHOLDERS = ("tier", "python", "recipe")
_FOLDER_PLACEHOLDERS = ("source", "scratch", "cache", "libraries")
BUILD_PLACEHOLDERS = (*FLAG_PLACEHOLDERS, *TEST_PLACEHOLDERS, *_FOLDER_PLACEHOLDERS)

# Each placeholder stands for a list of words.
Values = Mapping[str, Sequence[str]]

# `${name}` is the shell's, and `{{name}}` is a literal `{name}`.
_PLACEHOLDER = re.compile(r"\{(\{[a-z_]+\})\}|(?<!\$)\{([a-z_]+)\}")


def names_in(texts: Iterable[str]) -> set[str]:
    return {match[2] for text in texts for match in _PLACEHOLDER.finditer(text) if match[2]}


def fill_value(text: str, values: Values) -> str:
    """Names that are not in `values` stay as they are, as in `python -c "print(f'{x}')"`."""
    return _PLACEHOLDER.sub(
        lambda match: match[1] or " ".join(values.get(match[2], [match[0]])), text
    )


def fill_command(command: str, values: Values, target: Target) -> str:
    """Each word is quoted for the shell, so that a path with spaces stays one word."""
    return fill_value(command, {name: [join(words, target)] for name, words in values.items()})


def join(words: Sequence[str], target: Target) -> str:
    return " ".join(map(_quote_for_cmd, words)) if target.system == WINDOWS else shlex.join(words)


def _quote_for_cmd(word: str) -> str:
    """list2cmdline quotes for the program alone, and cmd acts on a bare & or < before that."""
    quoted = subprocess.list2cmdline([word])
    return f'"{quoted}"' if re.search(r"[&<>|^()]", word) and quoted[0] != '"' else quoted
