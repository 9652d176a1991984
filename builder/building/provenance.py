"""What the builder saw go into each of a wheel's binaries, which the audit cannot know.

The audit gives a binary that asks the CPU anywhere the benefit of the doubt. But code that was
compiled above the tier throughout, the asking included, chooses nothing.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TypedDict

from builder.audit.findings import FileAudit
from builder.audit.guard import AuditFailed, names, require_passing_audit
from builder.audit.python_dispatch import PythonImports
from builder.audit.wheel import audit_files
from builder.building.planning.inputs import Inputs
from builder.building.portability.contents import (
    binaries_in,
    code_digest,
    extracted_elf_files,
    go_levels,
)
from builder.building.portability.licences import COPIED_LIBRARY
from builder.toolchain.interception import Interception
from builder.toolchain.journal import Journal, Link, Unit
from tierwheel.compilers.instruction_sets import Ceiling, features_among, with_origins
from tierwheel.tiers import Tier
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.marker import AuditRecord, Waiver

_MAX_CAUSES_SHOWN = 3
_HOLDS_FLAGS = re.compile(r"CC|CXX|FC|\w*(C|CXX|CPP|LD|F|ARCH)FLAGS|LD(CXX)?SHARED|CMAKE_ARGS")


class Raised(TypedDict):
    """Flags above the tier, in words and with their origins, and the instruction sets they add."""

    flags: str
    sets: list[str]


class Provenance(TypedDict):
    """Of one linked binary. It is kept in the cache, as JSON."""

    name: str
    code: str | None
    by_sources: dict[str, Raised]
    # By the modules whose own files were raised.
    by_module: dict[str, Raised]
    # What every file was raised to.
    throughout: Raised | None
    prebuilt: list[str]


def trace_links(inputs: Inputs, interception: Interception) -> list[Provenance]:
    """Each link that the wrappers saw, the latest last."""
    layout, places = inputs.layout, _places(inputs)
    ceiling_of = cache(lambda program: Ceiling(program, interception.flags.tier, inputs.env))
    journal = Journal(interception.journal(layout.workspace), ceiling_of)
    return [_summarise(link, places, layout.tree) for link in journal.links()]


def match_binaries(wheel: Path, links: Sequence[Provenance]) -> dict[str, Provenance]:
    """By a binary's code, which outlasts renaming, stripping and repair. Else by its name."""
    by_code = {link["code"]: link for link in links if link["code"]}
    by_name = {link["name"]: link for link in links}
    with extracted_elf_files(wheel) as files:
        codes = {name: code_digest(path) for name, path in files.items()}
    return {
        name: link
        for name in binaries_in(wheel)
        if (link := by_code.get(codes.get(name) or "") or by_name.get(PurePosixPath(name).name))
    }


def prebuilt_parts(binaries: Mapping[str, Provenance]) -> list[str]:
    return sorted({path for binary in binaries.values() for path in binary["prebuilt"]})


def require_code_within_tier(
    wheel: Path, tier: Tier, waivers: Sequence[Waiver], binaries: Mapping[str, Provenance]
) -> AuditRecord:
    """The audit, with the cause added to a refusal, and with no excuse for a whole binary."""
    try:
        record = require_passing_audit(wheel, tier, waivers)
    except AuditFailed as error:
        failed = [file.file for file in _judged(wheel, waivers) if file.above(tier)]
        causes = list(dict.fromkeys(_causes(wheel, failed, tier, binaries)))[:_MAX_CAUSES_SHOWN]
        raise AuditFailed(". ".join([str(error), *causes])) from error
    suspects = {name: ways for name in binaries if (ways := _raised_whole(name, binaries[name]))}
    for file in _judged(wheel, waivers) if suspects else ():
        for how, sets in suspects.get(file.file, {}).items():
            # Code that could not be decoded may use any of them.
            used = sets if file.problem else features_among(file.dispatched(tier), sets)
            if used and not _is_chosen_in_python(wheel, file.file, used):
                raise AuditFailed(
                    f"{wheel.name} violates {tier}: {file.file} needs {', '.join(used[:5])}, as "
                    f"{how}. That is not run-time dispatch. Remove the flag, or keep it for the "
                    "files whose code is chosen at run time. If the binary is loaded only after "
                    f"a CPU check, pass --waive {shlex.quote(f'{file.file}=REASON')}"
                )
    return record


def _places(inputs: Inputs) -> dict[str, str]:
    """Where a flag can come from, other than the project, and the text that each place holds."""
    settings = inputs.job.settings
    return {
        "the recipe's flags": " ".join(settings.flags),
        "the recipe's steps": " ".join(settings.steps),
        "the recipe's config-settings": repr(settings.config_settings),
        **{f"{name} in the recipe's env": inputs.env[name] for name in settings.env},
        **{name: text for name, text in inputs.env.items() if _HOLDS_FLAGS.fullmatch(name)},
        "Python's own settings": " ".join(inputs.interpreter.build_variables.values()),
    }


def _summarise(link: Link, places: Mapping[str, str], tree: Path) -> Provenance:
    def described(unit: Unit, sets: Set[str]) -> Raised:
        return Raised(flags=with_origins(unit.flags, places), sets=sorted(sets))

    raised = sorted((unit for unit in link.units if unit.flags), key=lambda unit: len(unit.sets))
    common = set(raised[0].sets).intersection(*(u.sets for u in link.units)) if raised else None
    return Provenance(
        name=link.name,
        code=code_digest(link.file),
        by_sources={unit.sources: described(unit, unit.sets) for unit in raised},
        by_module={name: described(unit, unit.sets) for unit in raised for name in unit.modules},
        throughout=described(raised[0], common) if common else None,
        prebuilt=[path.removeprefix(f"{tree}{os.sep}") for path in link.prebuilt],
    )


def _raised_whole(name: str, binary: Provenance) -> dict[str, list[str]]:
    """Each way in which it was, in words, and the instruction sets that this adds."""
    module = PurePosixPath(name).name.partition(".")[0]
    ways = {
        "all of it": binary["throughout"],
        "its module's own file": binary["by_module"].get(module),
    }
    return {f"{part} was compiled with {r['flags']}": r["sets"] for part, r in ways.items() if r}


def _causes(
    wheel: Path, failed: Iterable[str], tier: Tier, binaries: Mapping[str, Provenance]
) -> Iterator[str]:
    levels = go_levels(wheel)
    for name in failed:
        if levels.get(name, 0) > (tier.psabi_level or 0):
            yield f"GOAMD64=v{levels[name]} was set by the project's build, or {name} came prebuilt"
        elif name not in binaries and COPIED_LIBRARY.fullmatch(name):
            yield (
                f"{name} was copied in as it came, so the tier's flags did not reach it. "
                "Those of conda-forge may use SSE3, which every tier above baseline has"
            )
        elif not (binary := binaries.get(name)):
            yield f"No compiler wrapper saw {name} being linked, so it may have come prebuilt"
        else:
            for path in binary["prebuilt"]:
                yield f"It links {path}, which this job did not compile"
            if ways := _raised_whole(name, binary):
                yield f"In {name}, {next(iter(ways))}"
                continue
            for sources, raised in binary["by_sources"].items():
                yield f"The build compiled {sources} with {raised['flags']}"


def _judged(wheel: Path, waivers: Sequence[Waiver]) -> list[FileAudit]:
    return [file for file in audit_files(wheel) if not any(names(w, file) for w in waivers)]


def _is_chosen_in_python(wheel: Path, binary: str, features: Sequence[str]) -> bool:
    """Whether Python checks the CPU before it imports this binary, or the modules that link it."""
    library = PurePosixPath(binary).name.encode()
    with open_archive(wheel) as archive:
        others = [name for name in binaries_in(wheel) if name != binary]
        users = [name for name in others if library in archive.read(name)] or [binary]
        return PythonImports(archive).checks_for(set(features), users)
