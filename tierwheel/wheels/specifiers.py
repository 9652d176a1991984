"""Reads versions and specifiers as old releases wrote them, and as installers still take them."""

import re
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

_REPAIRS = (
    (r"['\"]", ""),  # >='2.7'
    (r"(?<=[\d*])\s*(?=[<>=!~]=|[<>])", ","),  # >=2.7 !=3.0.*
    (r"!=~(\d[\d.]*)", r"!=\1.*"),  # !=~5.0
    (r"(?<=\d)\*", ".*"),  # !=3.0*
    (r"((?:[<>]=?|~=)\s*\d+(?:\.\d+)*)(?:\.[*x])+", r"\1"),  # >=3.6.*
    (r"(?<=\d)[.+](?=\s*(?:[,)]|$))", ""),  # >=3.6. and >=3.6+
    (r"(?<=[<>=])dev\b", "0.dev0"),  # >dev
    (r",(?=\s*(?:\)|$))", ""),  # >=3.6,
)


def version_in(stated: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(stated)
    return None


def parse_requires_python(text: str) -> SpecifierSet:
    """One that is past repair allows every Python, as it does in pip."""
    for spelling in (text, _repaired(text)):
        with suppress(InvalidSpecifier, InvalidVersion):
            found = SpecifierSet(spelling)
            found.contains("3")  # An older packaging takes `===` alone, and fails on using it.
            return found
    return SpecifierSet()


def parse_requires_dist(line: str) -> Requirement:
    try:
        return Requirement(line)
    except InvalidRequirement:
        wanted, semicolon, marker = line.partition(";")
        return Requirement(_repaired(wanted) + semicolon + marker)


def _repaired(text: str) -> str:
    text = " ".join(text.split())
    for pattern, replacement in _REPAIRS:
        text = re.sub(pattern, replacement, text)
    return text
