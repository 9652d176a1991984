"""What the builder saw go into each of a wheel's binaries, which the audit cannot know.

The audit gives a binary that asks the CPU anywhere the benefit of the doubt. Code that was seen
being compiled above the tier gets none: the audit must have followed a right check to it.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TypedDict

from builder.audit.guard import AuditFailed, audit_with_waivers, refuse_violation
from builder.audit.python_dispatch import PythonImports
from builder.building.planning.inputs import Inputs
from builder.building.portability.contents import binaries_in, code_digest, code_digests, go_levels
from builder.elf import is_copied, read_elf
from builder.toolchain.interception import Interception
from builder.toolchain.journal import Unit, read_links
from tierwheel.compilers.instruction_sets import Ceiling, features_among, with_origins
from tierwheel.tiers import Tier
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.marker import AuditRecord, Waiver

_MAX_CAUSES_SHOWN = 3
# No file has this name.
_UNSEEN = ""
_HOLDS_FLAGS = re.compile(r"CC|CXX|FC|\w*(C|CXX|CPP|LD|F|ARCH)FLAGS|LD(CXX)?SHARED|CMAKE_ARGS")


class Provenance(TypedDict):
    """Of one linked binary. It is kept in the cache, as JSON."""

    name: str
    code: str | None
    # What was compiled above the tier, in words, and the instruction sets that this adds.
    raised: dict[str, list[str]]
    prebuilt: list[str]


def trace_links(inputs: Inputs, interception: Interception) -> list[Provenance]:
    """Each link that the wrappers saw, the latest last, and one for a binary that they did not."""
    layout, places = inputs.layout, _places(inputs)
    ceiling_of = cache(lambda program: Ceiling(program, interception.flags.tier, inputs.env))
    links, strays = read_links(interception.journal, ceiling_of)
    traced = [Provenance(name=_UNSEEN, code=None, raised=_raised(strays, places), prebuilt=[])]
    for link in links:
        raised = _raised(link.units, places, is_whole=not link.is_opaque)
        elf = read_elf(link.file)
        traced.append(
            Provenance(
                name=link.name,
                code=code_digest(elf) if elf else None,
                raised=raised | traced[0]["raised"] if link.is_opaque else raised,
                prebuilt=[path.removeprefix(f"{layout.tree}{os.sep}") for path in link.prebuilt],
            )
        )
    return traced


def match_binaries(wheel: Path, links: Sequence[Provenance]) -> dict[str, Provenance]:
    """By a binary's code, which outlasts renaming, stripping and repair. Else by its name."""
    by_code = {link["code"]: link for link in links if link["code"]}
    by_name = {link["name"]: link for link in links}
    codes, matched = code_digests(wheel), {}
    for name in binaries_in(wheel):
        link = by_code.get(codes.get(name, "")) or by_name.get(PurePosixPath(name).name)
        if link or not is_copied(name):
            matched[name] = link or by_name[_UNSEEN]
    return matched


def prebuilt_parts(binaries: Mapping[str, Provenance]) -> list[str]:
    return sorted({path for binary in binaries.values() for path in binary["prebuilt"]})


def require_code_within_tier(
    wheel: Path, tier: Tier, waivers: Sequence[Waiver], binaries: Mapping[str, Provenance]
) -> AuditRecord:
    """The audit, with the cause added to a refusal, and with no benefit of the doubt."""
    audit = audit_with_waivers(wheel, tier, waivers)
    try:
        refuse_violation(audit)
    except AuditFailed as error:
        failed = [file.file for file in audit.judged if file.above(tier)]
        causes = list(dict.fromkeys(_causes(wheel, failed, tier, binaries)))[:_MAX_CAUSES_SHOWN]
        raise AuditFailed(". ".join([str(error), *causes])) from error
    for file in (file for file in audit.judged if file.file in binaries):
        for how, sets in binaries[file.file]["raised"].items():
            # Code that could not be decoded may use any of them.
            used = sets if file.problem else features_among(file.unproven(tier), sets)
            if used and not _is_chosen_in_python(wheel, file.file, used):
                raise AuditFailed(
                    f"{wheel.name} may violate {tier}: {file.file} uses {', '.join(used[:5])}, as "
                    f"{how}, and no check of the CPU is proved to guard that code. Remove the "
                    "flag. If you know that it runs only after such a check, pass "
                    f"--waive {shlex.quote(f'{file.file}=REASON')}"
                )
    return audit.record()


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


def _raised(
    units: Sequence[Unit], places: Mapping[str, str], is_whole: bool = False
) -> dict[str, list[str]]:
    raised = {}
    for unit in (unit for unit in units if unit.flags):
        is_all = is_whole and all(unit.sets <= other.sets for other in units)
        part = "all of it was compiled" if is_all else f"the build compiled {unit.sources}"
        raised[f"{part} with {with_origins(unit.flags, places)}"] = sorted(unit.sets)
    return raised


def _causes(
    wheel: Path, failed: Iterable[str], tier: Tier, binaries: Mapping[str, Provenance]
) -> Iterator[str]:
    levels = go_levels(wheel)
    for name in failed:
        if levels.get(name, 0) > (tier.psabi_level or 0):
            yield f"GOAMD64=v{levels[name]} was set by the project's build, or {name} came prebuilt"
        elif not (binary := binaries.get(name)):
            yield (
                f"{name} was copied in as it came, so the tier's flags did not reach it. "
                "Those of conda-forge may use SSE3, which every tier above baseline has"
            )
        else:
            if binary["name"] == _UNSEEN:
                yield f"No compiler wrapper saw {name} being linked, so it may have come prebuilt"
            for path in binary["prebuilt"]:
                yield f"It links {path}, which this job did not compile"
            yield from (f"In {name}, {how}" for how in binary["raised"])


def _is_chosen_in_python(wheel: Path, binary: str, features: Sequence[str]) -> bool:
    """Whether Python checks the CPU before it imports this binary, or the modules that link it."""
    library = PurePosixPath(binary).name.encode()
    with open_archive(wheel) as archive:
        others = [name for name in binaries_in(wheel) if name != binary]
        users = [name for name in others if library in archive.read(name)] or [binary]
        return PythonImports(archive).checks_for(set(features), users)
