"""Reads the arguments that are meant for pip or uv. The installer still gets them as typed."""

import argparse
import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

from tierwheel.errors import UsageError
from tierwheel.python.pip_settings import is_on

# An entry is an option's spellings, and ends with = where the option takes a value.
# These say where and how to install, so a wheel's replacement is installed with them too.
CARRIED = """
    --target/-t= --prefix= --root= --user --system --break-system-packages
    --platform= --python-version= --implementation= --abi= --python-platform=
    --ignore-requires-python --exclude-newer= --uploaded-prior-to=
    --cert= --client-cert= --proxy= --trusted-host= --allow-insecure-host= --system-certs
    --native-tls --timeout/--default-timeout= --retries= --keyring-provider= --no-input
    --cache-dir= --no-cache-dir --no-cache/-n --link-mode= --isolated --no-config --config-file=
    --compile --no-compile --compile-bytecode --no-warn-script-location --root-user-action=
    --quiet/-q --verbose/-v --progress-bar= --no-progress --color= --no-color --log=
    --disable-pip-version-check
""".split()  # noqa: SIM905
# These are read, or listed so that neither they nor their values are taken for something else.
OTHERS = """
    --requirement/-r= --constraint/-c= --overrides=
    --editable/-e= --group= --requirements-from-script= --no-deps/--no-dependencies --dry-run
    --require-hashes --no-require-hashes --no-binary= --only-binary= --report= --output-format=
    --index-url/-i/--pypi-url= --default-index= --extra-index-url= --no-index --find-links/-f=
    --directory= --pre --upgrade/-U --upgrade-strategy= --upgrade-package/-P= --extra= --src=
    --reinstall --reinstall-package= --ignore-installed/-I --config-settings/--config-setting/-C=
""".split()  # noqa: SIM905
INDEX_OPTIONS = ("index-url", "default-index", "extra-index-url", "no-index")
LOCATION_OPTIONS = ("target", "root", "prefix")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See: pip install --help")


def _make_parser() -> _Parser:
    # pip takes any unambiguous abbreviation, and so does argparse.
    parser = _Parser(add_help=False)
    for entry in CARRIED + OTHERS:
        spellings = entry.rstrip("=").split("/")
        if entry.endswith("="):
            parser.add_argument(*spellings, dest=_name(entry), action="append")
        else:
            parser.add_argument(*spellings, dest=_name(entry), action="append_const", const="1")
    return parser


def _name(entry: str) -> str:
    return entry.rstrip("=").partition("/")[0].removeprefix("--")


_PARSER = _make_parser()


class Arguments:
    """Options by their long names. `settings` are pip's own, which apply where none is typed."""

    def __init__(self, words: Sequence[str], settings: Mapping[str, str] | None = None) -> None:
        # uv's plurals would make pip's abbreviations ambiguous, if the parser knew both.
        singular = [re.sub(r"^(--requirement|--constraint)s(?==|$)", r"\1", word) for word in words]
        namespace, rest = _PARSER.parse_known_args(singular)
        self.words = list(words)
        self.typed: dict[str, list[str]] = {k: v for k, v in vars(namespace).items() if v}
        self.requirements = [word for word in rest if not word.startswith("-")]
        self.settings = {} if "isolated" in self.typed else dict(settings or {})

    def value(self, name: str) -> str | None:
        return self.typed[name][-1] if name in self.typed else self.settings.get(name)

    def values(self, name: str) -> list[str]:
        return self.settings.get(name, "").split() + self.typed.get(name, [])

    def is_on(self, name: str) -> bool:
        return is_on(self.value(name))

    def carried(self) -> list[str]:
        return [
            f"--{_name(entry)}" + (f"={value}" if entry.endswith("=") else "")
            for entry in CARRIED
            for value in self.typed.get(_name(entry), [])
        ]

    @property
    def network_settings(self) -> dict[str, str]:
        hosts = self.values("trusted-host") + self.values("allow-insecure-host")
        typed = {name: values[-1] for name, values in self.typed.items()}
        return self.settings | typed | {"trusted-host": " ".join(hosts)}

    @property
    def is_for_another_platform(self) -> bool:
        options = ("platform", "python-version", "implementation", "abi", "python-platform")
        return any(map(self.value, options))
