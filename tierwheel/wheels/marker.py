"""The marker: a file in a wheel's dist-info that states its tier and how it was made."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, TypeVar

from tierwheel.errors import InvalidDistribution
from tierwheel.tiers import Tier, tier_named

MARKER_FILENAME = "tierwheel.json"
MARKER_FORMAT = 1
MAX_MARKER_BYTES = 64 * 1024
UNTRAINED = "none"

_TEXTS = ["source", "source_sha256", "compiler", "math", "trained_on"]
_TEXTS += ["original_name", "requires_from", "settings"]
_T = TypeVar("_T")


class InvalidMarker(InvalidDistribution):
    """The message continues a sentence that starts with the wheel's or package's name."""


class Verdict(StrEnum):
    CLEAN = "clean"
    DISPATCHES = "dispatches"
    VIOLATES = "violates"
    NOT_AUDITED = "not audited"


@dataclass(frozen=True)
class Waiver:
    file: str
    reason: str


@dataclass(frozen=True)
class AuditRecord:
    """The verdict on the files that no waiver names. It is the publisher's word."""

    verdict: Verdict
    needs: str | None = None
    waivers: tuple[Waiver, ...] = ()

    @property
    def passed(self) -> bool:
        return self.verdict in (Verdict.CLEAN, Verdict.DISPATCHES)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "AuditRecord":
        verdict = _required(fields, "verdict", str)
        waivers = _optional(fields, "waivers", list) or []
        if verdict not in list(Verdict) or not all(type(waiver) is dict for waiver in waivers):
            raise _damaged("its audit record cannot be read")
        return cls(
            verdict=Verdict(verdict),
            needs=_optional(fields, "needs", str),
            waivers=tuple(
                Waiver(_required(waiver, "file", str), _required(waiver, "reason", str))
                for waiver in waivers
            ),
        )

    def to_json(self) -> dict[str, Any]:
        waivers = list(map(asdict, self.waivers))
        return {"verdict": self.verdict.value, "needs": self.needs, "waivers": waivers}


@dataclass(frozen=True)
class Lack:
    """Something that the stock wheel has, and this one has not."""

    COMPILED: ClassVar[str] = "compiled module"
    MODULE: ClassVar[str] = "module"

    kind: str
    name: str
    # The recipe's reason why it may be missing.
    waiver: str | None = None

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    @property
    def is_module(self) -> bool:
        return self.kind in (self.COMPILED, self.MODULE)


@dataclass(frozen=True)
class StockRecord:
    """A comparison with the stock wheel of that file name."""

    file: str
    lacks: tuple[Lack, ...] = ()
    # Set where the wheel is that very file, but for the marker's `rebuilt`.
    sha256: str | None = None

    @property
    def missing_modules(self) -> list[str]:
        return [lack.name for lack in self.lacks if lack.is_module and not lack.waiver]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "StockRecord":
        entries = _required(fields, "lacks", list)
        if not all(type(entry) is dict for entry in entries):
            raise _damaged("its comparison with stock cannot be read")
        lacks = (
            Lack(_required(e, "kind", str), _required(e, "name", str), _optional(e, "waiver", str))
            for e in entries
        )
        return cls(_required(fields, "file", str), tuple(lacks), _optional(fields, "sha256", str))

    def to_json(self) -> dict[str, Any]:
        fields = {"file": self.file, "lacks": list(map(asdict, self.lacks))}
        return fields | {"sha256": self.sha256} if self.sha256 else fields


@dataclass(frozen=True)
class Marker:
    # It may be one that this release does not know.
    tier: Tier
    source: str | None = None
    source_sha256: str | None = None
    compiler: str | None = None
    flags: tuple[str, ...] = ()
    # The `--math` of a build, as text since a later release may know more values.
    math: str | None = None
    assume_no_overflow: bool = False
    # With `build --module`: the files that are not the stock wheel's.
    rebuilt: tuple[str, ...] = ()
    # The exact conda-forge packages that `build --glibc` used.
    toolchain: tuple[str, ...] = ()
    # With `build --train`: the tier whose profile guided the compiler, or UNTRAINED.
    trained_on: str | None = None
    # A digest of the recipe's settings, by which `release` knows a build again.
    settings: str | None = None
    audit: AuditRecord | None = None
    # `adopt` sets these: the project that the wheel was before --name, and --requires-from's file.
    original_name: str | None = None
    requires_from: str | None = None
    # A multi wheel has these: the tiers whose code it holds, and their wheels' names and hashes.
    contains: tuple[Tier, ...] = ()
    combined_from: Mapping[str, str] = field(default_factory=dict, hash=False)
    stock: StockRecord | None = None

    @property
    def is_adopted(self) -> bool:
        """`tierwheel adopt` starts from a wheel, and `tierwheel build` never does."""
        return (self.source or "").endswith(".whl")

    @classmethod
    def from_bytes(cls, data: bytes) -> "Marker":
        try:
            fields = json.loads(data)
            json.dumps(fields, ensure_ascii=False).encode()  # Escapes can spell what is not text.
            return cls.from_json(fields)
        except (ValueError, RecursionError) as error:
            raise _damaged("it is not JSON") from error

    @classmethod
    def from_json(cls, fields: object) -> "Marker":
        """Unknown keys are ignored, so a later release can add some within one format."""
        if not isinstance(fields, dict):
            raise _damaged("it is not a JSON object")
        if (found := _required(fields, "format", int)) != MARKER_FORMAT:
            raise InvalidMarker(
                f"has a marker of format {found}, and this Tierwheel reads format "
                f"{MARKER_FORMAT}. Upgrade Tierwheel"
            )
        audit, stock = _optional(fields, "audit", dict), _optional(fields, "stock", dict)
        contains = _optional(fields, "contains", list) or ()
        combined_from = _optional(fields, "combined_from", dict) or {}
        if not all(type(each) is str for each in (*contains, *combined_from.values())):
            raise _damaged("what it contains cannot be read")
        return cls(
            tier=tier_named(_required(fields, "tier", str)),
            flags=tuple(map(str, _optional(fields, "flags", list) or ())),
            toolchain=tuple(map(str, _optional(fields, "toolchain", list) or ())),
            assume_no_overflow=bool(_optional(fields, "assume_no_overflow", bool)),
            rebuilt=tuple(map(str, _optional(fields, "rebuilt", list) or ())),
            audit=None if audit is None else AuditRecord.from_json(audit),
            contains=tuple(map(tier_named, contains)),
            combined_from=combined_from,
            stock=None if stock is None else StockRecord.from_json(stock),
            **{key: _optional(fields, key, str) for key in _TEXTS},
        )

    def to_json(self) -> dict[str, Any]:
        audit = self.audit and self.audit.to_json()
        spelled = {"tier": self.tier.name, "flags": list(self.flags), "audit": audit}
        # These are left out where they are empty, so that other wheels keep their bytes.
        later = {
            "math": self.math,
            "assume_no_overflow": self.assume_no_overflow,
            "rebuilt": list(self.rebuilt),
            "toolchain": list(self.toolchain),
            "trained_on": self.trained_on,
            "settings": self.settings,
            "contains": list(map(str, self.contains)),
            "combined_from": self.combined_from,
            "stock": self.stock and self.stock.to_json(),
        }
        fields = {"format": MARKER_FORMAT} | vars(self) | spelled | later
        return {key: value for key, value in fields.items() if value or key not in later}

    def to_bytes(self) -> bytes:
        return json.dumps(self.to_json(), indent=2).encode() + b"\n"


def _required(fields: dict[str, Any], key: str, kind: type[_T]) -> _T:
    value = fields.get(key)
    if type(value) is not kind:
        raise _damaged(f"{key!r} is missing or of the wrong type")
    return value


def _optional(fields: dict[str, Any], key: str, kind: type[_T]) -> _T | None:
    return None if fields.get(key) is None else _required(fields, key, kind)


def _damaged(reason: str) -> InvalidMarker:
    return InvalidMarker(f"has a damaged {MARKER_FILENAME}: {reason}. Build the wheel again")
