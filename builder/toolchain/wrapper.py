"""Stands in for a compiler: puts the tier's flags on its command line, then becomes it.

CFLAGS cannot do this. Packages append `-march=native` after it, and setting it makes
setuptools drop Python's own `-O3`.

This file runs as a script for every compiler call, so it imports little, and nothing of ours.
Its arguments: the policy as JSON, then the compiler's own.
"""

# ruff: noqa: PTH109, PTH113, PTH123 (importing pathlib would slow every call)
import json
import os
import re
import sys

_SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|mm?|cu|f|for|f\d\d)$", re.IGNORECASE)
# A build system may try the wrapper out, and then compile the package with something else.
_TRIAL = re.compile(
    r"CMakeFiles/(CMakeScratch|CMakeTmp|\d)|Modules/CMake|meson-private|conftest\.|/tmp\w{8}\.\w+$"
)
_STOPS_BEFORE_LINKING = {"-c", "-E", "-S", "-M", "-MM", "-fsyntax-only"}
_MAX_RESPONSE_FILE_DEPTH = 10


class Policy:
    """What one tier's wrappers do. See `interception.py`, which writes it."""

    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        self.command: list[str] = fields["command"]
        self.is_rustc: bool = fields["is_rustc"]
        self.tier_flags: list[str] = fields["tier_flags"]
        self.single_flags: list[str] = fields["single_flags"]
        self.extra_flags: list[str] = fields["extra_flags"]
        self.isa_note: str | None = fields["isa_note"]
        self.prefix_map_option: str = fields["prefix_map_option"]
        self.workspace: str = fields["workspace"]
        self.wrappers: str = fields["wrappers"]
        self.preset: list[str] = fields["preset"]


def is_native(argument: str) -> bool:
    return bool(re.fullmatch(r"-m(arch|tune|cpu)=native(\+.*)?|-xHost", argument))


def rewrite_cc(arguments: list[str], policy: Policy, cwd: str) -> list[str]:
    kept = [argument for argument in arguments if not is_native(argument)]
    if not any(map(_SOURCE.match, kept)) and not {"-o", "-E", "-c"} & set(kept):
        return kept  # A question such as `-v`, which more flags could turn into a link.
    # Ours go first, so that a file's own -mavx2 or -march=haswell still counts: that is how
    # run-time dispatch is built. Single flags beat any -march, and lift a lower one to the tier.
    has_own_march = any(argument.startswith("-march=") for argument in kept)
    before = policy.single_flags if has_own_march else policy.tier_flags
    # CMake and meson build in a folder with a random name.
    after = [f"{policy.prefix_map_option}={policy.workspace}=/build"]
    after += [f"{policy.prefix_map_option}={cwd}=."] if cwd.startswith(policy.workspace) else []
    note = [policy.isa_note] if policy.isa_note and _takes_isa_note(kept) else []
    return [*before, *kept, *policy.extra_flags, *after, *note]


def rewrite_rustc(arguments: list[str], policy: Policy) -> list[str]:
    """Cargo passes --target for the wheel's code, and not for build scripts and macros."""
    if not _is_for_target(arguments):
        return arguments
    # The last target-cpu wins, so this beats `native` in a project's .cargo/config.toml.
    return [*arguments, *policy.tier_flags, f"--remap-path-prefix={policy.workspace}=/build"]


def compiles_package_code(arguments: list[str], policy: Policy, cwd: str) -> bool:
    if policy.is_rustc:
        return _is_for_target(arguments) and any(word.endswith(".rs") for word in arguments)
    sources = [f"{cwd}/{word}" for word in arguments if _SOURCE.match(word)]
    return "-E" not in arguments and not all(map(_TRIAL.search, sources))


def expand_response_files(arguments: list[str], depth: int = 0) -> list[str]:
    expanded = []
    for argument in arguments:
        name = argument[1:]
        if argument[:1] == "@" and depth < _MAX_RESPONSE_FILE_DEPTH and os.path.isfile(name):
            with open(name, errors="surrogateescape") as file:
                expanded += expand_response_files(split_response_file(file.read()), depth + 1)
        else:
            expanded.append(argument)
    return expanded


def split_response_file(text: str) -> list[str]:
    """As gcc reads one: either quote groups, and a backslash escapes anywhere."""
    piece = r"""\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""

    def unquote(match: re.Match[str]) -> str:
        inner = match[0] if match[0][0] == "\\" else match[0][1:-1]
        return re.sub(r"(?s)\\(.)", r"\1", inner)

    words = re.findall(rf"(?s)(?:{piece}|[^ \t\r\n])+", text)
    return [re.sub(f"(?s){piece}", unquote, word) for word in words]


def join_response_file(arguments: list[str]) -> str:
    return "\n".join('"' + re.sub(r'(["\\])', r"\\\1", word) + '"' for word in arguments)


def _is_for_target(arguments: list[str]) -> bool:
    return any(word == "--target" or word.startswith("--target=") for word in arguments)


def _takes_isa_note(arguments: list[str]) -> bool:
    """Not on programs or Rust macros: the build runs those, maybe on a CPU below the tier."""
    linkers = [word for word in arguments if word.startswith(("-fuse-ld=", "--ld-path="))]
    return (
        "-shared" in arguments
        and not _STOPS_BEFORE_LINKING & set(arguments)
        and linkers[-1:] in ([], ["-fuse-ld=bfd"])
        and not any("libproc_macro-" in word for word in arguments)
    )


def main(policy: Policy, given: list[str]) -> None:
    cwd = os.getcwd()
    if policy.is_rustc:
        # Cargo names the real rustc first.
        command, arguments = [*policy.command, given[0]], given[1:]
        rewritten = rewrite_rustc(arguments, policy)
    else:
        command, arguments = policy.command, expand_response_files([*policy.preset, *given])
        rewritten = rewrite_cc(arguments, policy, cwd)
        if arguments != [*policy.preset, *given]:
            # The build used a response file, so the line may be too long without one.
            response_file = f"{policy.workspace}/tmp/arguments-{os.getpid()}"
            with open(response_file, "w", errors="surrogateescape") as file:
                file.write(join_response_file(rewritten))
            rewritten = [f"@{response_file}"]
    if compiles_package_code(arguments, policy, cwd):
        with open(f"{policy.wrappers}/reached", "w"):
            pass
    env = dict(os.environ)
    # From here on ccache sees the tier's flags, so it is safe. It must not find us again.
    if env.get("CCACHE_DISABLE") == "by-tierwheel":
        del env["CCACHE_DISABLE"]
    if not policy.is_rustc:
        folders = env.get("PATH", os.defpath).split(os.pathsep)
        env["PATH"] = os.pathsep.join(folder for folder in folders if folder != policy.wrappers)
    os.execvpe(command[0], [*command, *rewritten], env)


if __name__ == "__main__":
    main(Policy(sys.argv[1]), sys.argv[2:])
