"""What the builder saw go into each of a wheel's binaries, which the audit cannot know.

The audit gives a binary that asks the CPU anywhere the benefit of the doubt. But code that was
compiled above the tier throughout, the asking included, chooses nothing.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TypedDict

from builder.audit.findings import LADDER, FileAudit, lowest_tier_with
from builder.audit.guard import AuditFailed, names, require_passing_audit
from builder.audit.python_dispatch import PythonImports
from builder.audit.wheel import audit_files
from builder.planning.inputs import Inputs
from builder.portability.contents import binaries_in, code_digest, extracted_elf_files, go_levels
from builder.toolchain.instruction_sets import Ceiling, with_origins
from builder.toolchain.interception import Interception
from builder.toolchain.journal import Journal, Link
from tierwheel.tiers import Tier
from tierwheel.wheels.archive import open_archive
from tierwheel.wheels.marker import AuditRecord, Waiver

_MAX_CAUSES_SHOWN = 3
_HOLDS_FLAGS = re.compile(r"CC|CXX|FC|\w*(C|CXX|CPP|LD|F|ARCH)FLAGS|LD(CXX)?SHARED|CMAKE_ARGS")


class Provenance(TypedDict):
    """Of one linked binary. It is kept in the cache, as JSON."""

    name: str
    code: str | None
    # Flags above the tier, with their origins: by the sources that got them, by the modules
    # whose own files got them, and those that every file got.
    by_sources: dict[str, str]
    by_module: dict[str, str]
    throughout: str | None
    prebuilt: list[str]


def trace_links(inputs: Inputs, interception: Interception) -> list[Provenance]:
    """Each link that the wrappers saw, the latest last."""
    layout, places = inputs.layout, _places(inputs)
    ceiling_of = cache(lambda program: Ceiling(program, interception.flags.tier, inputs.env))
    journal = Journal(
        interception.journal(layout.workspace),
        lambda program, arguments: ceiling_of(program).flags_above(arguments),
    )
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
    suspects = {name: how for name in binaries if (how := _raised_whole(name, binaries[name]))}
    for file in _judged(wheel, waivers) if suspects else ():
        used = ", ".join(file.dispatched(tier)[:5])
        if file.file in suspects and (used or file.problem) and not _is_chosen(wheel, file):
            raise AuditFailed(
                f"{wheel.name} violates {tier}: {file.file} uses {used or 'unknown instructions'}"
                f", and {suspects[file.file]}, so no CPU check inside it can protect a host. "
                "Remove the flag, or keep it for the files whose code is chosen at run time. "
                "If the binary is loaded only after a CPU check, pass "
                f"--waive {shlex.quote(f'{file.file}=REASON')}"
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
    raised = [(unit, with_origins(unit.flags, places)) for unit in link.units if unit.flags]
    is_raised_throughout = raised and len(raised) == len(link.units)
    return Provenance(
        name=link.name,
        code=code_digest(link.file),
        by_sources={unit.sources: flags for unit, flags in raised},
        by_module={module: flags for unit, flags in raised for module in unit.modules},
        throughout=min((flags for _, flags in raised), key=len) if is_raised_throughout else None,
        prebuilt=[path.removeprefix(f"{tree}{os.sep}") for path in link.prebuilt],
    )


def _raised_whole(name: str, binary: Provenance) -> str | None:
    if flags := binary["throughout"]:
        return f"all of it was compiled with {flags}"
    flags = binary["by_module"].get(PurePosixPath(name).name.partition(".")[0])
    return flags and f"its module's own file was compiled with {flags}"


def _causes(
    wheel: Path, failed: Iterable[str], tier: Tier, binaries: Mapping[str, Provenance]
) -> Iterator[str]:
    levels = go_levels(wheel)
    for name in failed:
        if levels.get(name, 0) > (tier.psabi_level or 0):
            yield f"GOAMD64=v{levels[name]} was set by the project's build, or {name} came prebuilt"
        elif not (binary := binaries.get(name)):
            yield f"No compiler wrapper saw {name} being linked, so it may have come prebuilt"
        elif how := _raised_whole(name, binary):
            yield f"In {name}, {how}"
        else:
            for path in binary["prebuilt"]:
                yield f"It links {path}, which this job did not compile"
            for sources, flags in binary["by_sources"].items():
                yield f"The build compiled {sources} with {flags}"


def _judged(wheel: Path, waivers: Sequence[Waiver]) -> list[FileAudit]:
    return [file for file in audit_files(wheel) if not any(names(w, file) for w in waivers)]


def _is_chosen(wheel: Path, file: FileAudit) -> bool:
    """Whether Python checks the CPU before it imports this binary, or the modules that link it."""
    library = PurePosixPath(file.file).name.encode()
    with open_archive(wheel) as archive:
        others = [name for name in binaries_in(wheel) if name != file.file]
        users = [name for name in others if library in archive.read(name)] or [file.file]
        imports, needed = PythonImports(archive), lowest_tier_with(file.present) or LADDER[-1]
        return all(imports.tier_checked_for(user).runs(needed) for user in users)
