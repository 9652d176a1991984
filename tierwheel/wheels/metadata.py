"""The parts of a distribution's core metadata that decide how it resolves."""

from dataclasses import dataclass

from packaging.metadata import parse_email
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import NormalizedName, canonicalize_name
from packaging.version import Version

from tierwheel.wheels.archive import Refused
from tierwheel.wheels.specifiers import parse_requires_dist, parse_requires_python

MAX_METADATA_BYTES = 8 * 1024**2


@dataclass(frozen=True)
class CoreMetadata:
    """Requirements are normalised and sorted, so that equal meanings compare equal."""

    content: bytes
    summary: str
    requires_python: str
    requires_dist: tuple[str, ...]
    extras: tuple[str, ...]

    @classmethod
    def parse(cls, content: bytes, project: NormalizedName, version: Version) -> "CoreMetadata":
        """`project` and `version` are what the file's name promises."""
        fields, unreadable = parse_email(content)
        if garbled := unreadable.keys() & {"requires-python", "requires-dist", "provides-extra"}:
            raise Refused(f"has unreadable metadata for {min(garbled)}. Fix it and build again")
        name, stated_version = fields.get("name", ""), fields.get("version", "")
        try:
            if canonicalize_name(name) != project or Version(stated_version) != version:
                raise Refused(
                    f"says in its metadata that it is {name!r} {stated_version}. "
                    "Keep the name that its build gave it"
                )
            return cls(
                content=content,
                summary=fields.get("summary", ""),
                requires_python=_normalise_python(fields.get("requires_python", "")),
                requires_dist=tuple(sorted(set(map(_normalise, fields.get("requires_dist", []))))),
                extras=tuple(sorted(set(map(canonicalize_name, fields.get("provides_extra", []))))),
            )
        except (ValueError, RecursionError) as error:
            reason = str(error).splitlines()[0]
            raise Refused(f"has invalid metadata ({reason}). Fix it and build again") from error


def _normalise_python(text: str) -> str:
    hash(parse_requires_python(text))  # Its versions are parsed only when it is compared.
    try:
        return str(SpecifierSet(text))
    except InvalidSpecifier:
        # Installers differ over a loose one, so each is left to read it in its own way.
        return " ".join(text.split())


def _normalise(line: str) -> str:
    requirement = parse_requires_dist(line)
    requirement.name = canonicalize_name(requirement.name)
    requirement.extras = {canonicalize_name(extra) for extra in requirement.extras}
    hash(requirement)  # Its versions are parsed only when it is compared.
    return str(requirement)
