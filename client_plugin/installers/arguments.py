"""Reads the arguments that are meant for pip or uv. The installer still gets them as typed."""

import argparse
from collections.abc import Iterator, Mapping, Sequence

from client_plugin.installers.options import CARRIED, NAMES, PIP_NAMES, WITH_VALUE
from tierwheel.errors import UsageError
from tierwheel.settings import is_on

INDEX_OPTIONS = ("index-url", "default-index", "extra-index-url", "no-index")
LOCATION_OPTIONS = ("target", "root", "prefix")


def add_installer_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--installer",
        metavar="pip|uv",
        help="default: TIERWHEEL_INSTALLER, else pip, or uv where there is no pip",
    )


def split_options(words: Sequence[str]) -> Iterator[tuple[str | None, str]]:
    """Each known option's name and value, and None beside each word that is no option."""
    waiting = list(reversed(words))
    while waiting:
        word = waiting.pop()
        if not word.startswith("-"):
            yield None, word
            continue
        is_long = word.startswith("--")
        spelling, equals, attached = word.partition("=") if is_long else (word[:2], "", word[2:])
        name = NAMES.get(spelling) or (_abbreviated(spelling) if is_long else None)
        if name in WITH_VALUE:
            if not (equals or attached or waiting):
                raise UsageError(f"{spelling} needs a value. See: pip install --help")
            attached = attached if is_long else attached.removeprefix("=")
            yield name, attached if equals or attached else waiting.pop()
        elif name:
            yield name, "1"
            if attached and not is_long:
                waiting.append(f"-{attached}")


def _abbreviated(start: str) -> str | None:
    """pip takes any start that only one of its options has. uv takes none."""
    names = {name for spelling, name in PIP_NAMES.items() if spelling.startswith(start)}
    return names.pop() if len(names) == 1 else None


class Arguments:
    """Options by their long names. The installer's `settings` apply where none is typed."""

    def __init__(self, words: Sequence[str], settings: Mapping[str, str] | None = None) -> None:
        self.words = list(words)
        self.typed: dict[str, list[str]] = {}
        self.requirements: list[str] = []
        for name, value in split_options(words):
            (self.typed.setdefault(name, []) if name else self.requirements).append(value)
        self.settings = {} if "isolated" in self.typed else dict(settings or {})

    def value(self, name: str) -> str | None:
        return self.typed[name][-1] if name in self.typed else self.settings.get(name)

    def values(self, name: str) -> list[str]:
        return self.settings.get(name, "").split() + self.typed.get(name, [])

    def is_on(self, name: str) -> bool:
        return is_on(self.value(name))

    def carried(self) -> list[str]:
        return [
            f"--{name}={value}" if name in WITH_VALUE else f"--{name}"
            for name, values in self.typed.items()
            if name in CARRIED
            for value in values
        ]

    @property
    def changes_nothing(self) -> bool:
        return self.is_on("dry-run") or "check" in self.typed

    @property
    def network_settings(self) -> dict[str, str]:
        hosts = self.values("trusted-host") + self.values("allow-insecure-host")
        typed = {name: values[-1] for name, values in self.typed.items()}
        return self.settings | typed | {"trusted-host": " ".join(hosts)}

    @property
    def is_for_another_platform(self) -> bool:
        options = ("platform", "python-version", "implementation", "abi", "python-platform")
        return any(map(self.value, options))
