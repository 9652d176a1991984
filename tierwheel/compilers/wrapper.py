"""Stands in for a compiler: puts the tier's flags on its command line, runs it, and records that.

CFLAGS cannot do this. Packages append `-march=native` after it, and setting it makes
setuptools drop Python's own `-O3`.

This file runs as a script for every compiler call, so it imports little, and nothing of ours.
Its arguments: the policy as JSON, then the compiler's own.
"""

# ruff: noqa: PTH104, PTH109, PTH113, PTH123 (importing pathlib would slow every call)
import json
import os
import re
import sys
import time
from collections.abc import Callable

SOURCE = re.compile(r"[^-].*\.(c|cc|cpp|cxx|c\+\+|mm?|cu|f|for|f\d\d)$", re.IGNORECASE)
# A build system may try the wrapper out, and then compile the package with something else.
_TRIAL = re.compile(
    r"CMakeFiles/(CMakeScratch|CMakeTmp|\d)|Modules/CMake|meson-private|conftest\.|/tmp\w{8}\.\w+$"
)
_MAKES_NO_OBJECT = {"-E", "-S", "-M", "-MM", "-fsyntax-only"}
_STOPS_BEFORE_LINKING = {"-c", *_MAKES_NO_OBJECT}
_STATIC_CODE = (".a", ".o", ".obj", ".os", ".lo")
_MAX_RESPONSE_FILE_DEPTH = 10
_SEARCH_OPTIONS = ("-I", "-isystem", "-idirafter", "-L", "-Wl,-L", "-Wl,--sysroot=")
_HOST_FOLDER = r"(/usr(/local)?)?/(include|lib|lib64)(/\w+-linux-gnu)?/?|/"


class Policy:
    """What one tier's wrappers do. See `shims.py`, which writes it."""

    def __init__(self, text: str) -> None:
        fields = json.loads(text)
        self.command: list[str] = fields["command"]
        self.is_rustc: bool = fields["is_rustc"]
        self.tier_flags: list[str] = fields["tier_flags"]
        self.single_flags: list[str] = fields["single_flags"]
        self.extra_flags: list[str] = fields["extra_flags"]
        # For a profile-guided build. The hooks are objects that each shared library gets.
        self.profile_flags: list[str] = fields["profile_flags"]
        self.profile_hooks: list[str] = fields["profile_hooks"]
        self.profiles_by_object: bool = fields["profiles_by_object"]
        self.isa_note: str | None = fields["isa_note"]
        self.prefix_map_option: str = fields["prefix_map_option"]
        self.workspace: str = fields["workspace"]
        self.wrappers: str = fields["wrappers"]
        self.journal: str = fields["journal"]
        self.keeps_files: bool = fields["keeps_files"]
        self.toolchains: str | None = fields["toolchains"]
        self.preset: list[str] = fields["preset"]
        self.python_flags: list[str] = fields["python_flags"]
        self.python_flags_above: list[str] = fields["python_flags_above"]


def is_native(argument: str) -> bool:
    return bool(re.fullmatch(r"-m(arch|tune|cpu)=native(\+.*)?|-xHost", argument))


def rewrite_cc(arguments: list[str], policy: Policy, cwd: str) -> list[str]:
    kept = [word for word in _lower_python_flags(arguments, policy) if not is_native(word)]
    kept = _without_host_folders(kept) if policy.toolchains else kept
    if not _is_a_job(kept):
        return kept
    # Ours go first, so that a file's own -mavx2 or -march=haswell still counts: that is how
    # run-time dispatch is built. Single flags beat any -march, and lift a lower one to the tier.
    has_own_march = any(argument.startswith("-march=") for argument in kept)
    before = policy.single_flags if has_own_march else policy.tier_flags
    # CMake and meson build in a folder with a random name.
    after = [f"{policy.prefix_map_option}={policy.workspace}=/build"]
    after += [f"{policy.prefix_map_option}={cwd}=."] if cwd.startswith(policy.workspace) else []
    if policy.toolchains:
        after.append(f"{policy.prefix_map_option}={policy.toolchains}=/toolchains")
    note = [policy.isa_note] if policy.isa_note and _takes_isa_note(kept) else []
    if _takes_profile(kept, policy, cwd):
        after += [*policy.profile_flags, *(policy.profile_hooks if _links_library(kept) else [])]
        for output in _outputs(kept) if policy.profiles_by_object and "-c" in kept else ():
            if (steady := without_random_folder(output, policy.workspace)) != output:
                after += ["-dumpdir", steady.rpartition("/")[0] + "/"]
    return [*before, *kept, *policy.extra_flags, *after, *note]


def without_random_folder(path: str, workspace: str) -> str:
    """gcc finds a profile by the object's path, and pdm-backend draws a new one each time."""
    return re.sub(rf"^({re.escape(workspace)}/tmp/)[^/]+/", r"\1random/", path)


def rewrite_rustc(arguments: list[str], policy: Policy) -> list[str]:
    kept = [without_rust_features(word) for word in arguments]
    if not _is_for_the_wheel(kept) and not any(re.search("target[-_]cpu=", w) for w in kept):
        return kept
    # The last target-cpu wins, so this beats `native` in a project's .cargo/config.toml.
    return [*kept, *policy.tier_flags, f"--remap-path-prefix={policy.workspace}=/build"]


def without_rust_features(text: str) -> str:
    """They reach whole crates, so they are never dispatch. The tier's own come with its CPU."""

    def lowered(match: re.Match[str]) -> str:
        kept = [name for name in match[2].split(",") if name[:1] != "+" or name == "+crt-static"]
        return match[1] + ",".join(kept)

    return re.sub(r"((?:^|\s|-C|--codegen=)target[-_]feature=)(\S*)", lowered, text)


def compiles_package_code(arguments: list[str], policy: Policy, cwd: str) -> bool:
    if policy.is_rustc:
        return _is_for_the_wheel(arguments) and any(word.endswith(".rs") for word in arguments)
    sources = [f"{cwd}/{word}" for word in arguments if SOURCE.match(word)]
    return "-E" not in arguments and not all(map(_TRIAL.search, sources))


def expand_response_files(
    arguments: list[str], split: Callable[[str], list[str]], depth: int = 0
) -> list[str]:
    expanded = []
    for argument in arguments:
        name = argument[1:]
        if argument[:1] == "@" and depth < _MAX_RESPONSE_FILE_DEPTH and os.path.isfile(name):
            with open(name, errors="surrogateescape") as file:
                expanded += expand_response_files(split(file.read()), split, depth + 1)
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


def _is_a_job(arguments: list[str]) -> bool:
    """Not a question such as `-v`, which more flags could turn into a link."""
    return any(SOURCE.match(word) or word[:2] == "-o" or word in ("-E", "-c") for word in arguments)


def _lower_python_flags(arguments: list[str], policy: Policy) -> list[str]:
    """setuptools passes them in one run. The same flag elsewhere is a file's own, and stays."""
    run = policy.python_flags
    for start in range(len(arguments)) if policy.python_flags_above else ():
        if arguments[start : start + len(run)] == run:
            lowered = [flag for flag in run if flag not in policy.python_flags_above]
            rest = _lower_python_flags(arguments[start + len(run) :], policy)
            return [*arguments[:start], *lowered, *rest]
    return arguments


def _without_host_folders(arguments: list[str]) -> list[str]:
    """They would put the host's glibc ahead of the older one of a fetched toolchain."""
    searches_host = re.compile(f"({'|'.join(_SEARCH_OPTIONS)})({_HOST_FOLDER})").fullmatch
    kept: list[str] = []
    for word in arguments:
        if kept and kept[-1] in _SEARCH_OPTIONS and searches_host(kept[-1] + word):
            kept.pop()
        elif not searches_host(word):
            kept.append(word)
    return kept


def _is_for_the_wheel(arguments: list[str]) -> bool:
    """Cargo passes --target for the wheel's code, and not for build scripts and macros."""
    is_direct = "CARGO" not in os.environ and any(word.endswith(".rs") for word in arguments)
    return is_direct or any(word.partition("=")[0] == "--target" for word in arguments)


def _takes_profile(arguments: list[str], policy: Policy, cwd: str) -> bool:
    """Not a build system's trial, which could take a warning about the profile for a no."""
    has_source = any(map(SOURCE.match, arguments))
    is_trial = has_source and not compiles_package_code(arguments, policy, cwd)
    return bool(policy.profile_flags) and not is_trial


def _links_library(arguments: list[str]) -> bool:
    return "-shared" in arguments and not _STOPS_BEFORE_LINKING & set(arguments)


def _takes_isa_note(arguments: list[str]) -> bool:
    """Not on programs or Rust macros: the build runs those, maybe on a CPU below the tier."""
    linkers = [word for word in arguments if word.startswith(("-fuse-ld=", "--ld-path="))]
    return (
        _links_library(arguments)
        and linkers[-1:] in ([], ["-fuse-ld=bfd"])
        and not any("libproc_macro-" in word for word in arguments)
    )


def _values_of(option: str, words: list[str]) -> list[str]:
    """Both `-Lfolder` and `-L folder`."""
    pairs = zip(words, [*words[1:], ""], strict=False)
    return [word[len(option) :] or following for word, following in pairs if word[:2] == option]


def _outputs(arguments: list[str]) -> list[str]:
    if named := _values_of("-o", arguments):
        return named[-1:]
    if "-c" not in arguments:
        return ["a.out"]
    sources = [word for word in arguments if SOURCE.match(word) or word.endswith((".s", ".S"))]
    return [re.sub(r".*/", "", source).rpartition(".")[0] + ".o" for source in sources]


def _static_inputs(arguments: list[str]) -> list[str]:
    """The objects and archives that a link names, by their paths or with -l."""
    words = [part for w in arguments for part in (w.split(",")[1:] if w[:4] == "-Wl," else [w])]
    found = [word for word in words if word.endswith(_STATIC_CODE)]
    folders = [*_values_of("-L", words), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep)]
    kinds = (".a",) if {"-static", "-Bstatic"} & set(words) else (".so", ".dylib", ".a")
    for name in _values_of("-l", words):
        files = [name[1:]] if name[:1] == ":" else [f"lib{name}{kind}" for kind in kinds]
        paths = [f"{folder}/{file}" for folder in folders if folder for file in files]
        found += [path for path in paths if os.path.isfile(path)][:1]
    return [path for path in found if path.endswith(_STATIC_CODE)]


def record(arguments: list[str], policy: Policy, profile_warnings: str | None) -> None:
    """Files are kept by a link, since a build may delete them before it ends."""
    entry = f"{policy.journal}/{time.time_ns()}-{os.getpid()}"

    def keep(kind: str, paths: list[str]) -> dict[str, str]:
        files = dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isfile(path))
        kept = {path: f"{entry}-{kind}-{number}" for number, path in enumerate(files)}
        for path, link in kept.items() if policy.keeps_files else ():
            try:
                os.link(path, link)
            except OSError:  # It is on another disk, or not ours.
                import shutil

                shutil.copy2(path, link)
        return kept

    outputs, links = _outputs(arguments), "-c" not in arguments
    inputs = [path for path in _static_inputs(arguments) if path not in outputs] if links else []
    call = {"program": policy.command[-1], "arguments": arguments, "links": links}
    call |= {"inputs": keep("input", inputs), "outputs": keep("output", outputs)}
    with open(f"{entry}.draft", "w") as file:
        json.dump({**call, "profile_warnings": profile_warnings}, file)
    os.rename(f"{entry}.draft", f"{entry}.json")


def _run_and_listen(command: list[str], env: dict[str, str]) -> tuple[int, str]:
    """Only its warnings tell that a profile did not fit, and many backends hide those."""
    import subprocess

    env = {**env, "LANGUAGE": "en"}
    result = subprocess.run(command, env=env, stderr=subprocess.PIPE, close_fds=False)
    sys.stderr.buffer.write(result.stderr)
    return result.returncode, result.stderr.decode(errors="replace")


def main(policy: Policy, given: list[str]) -> int:
    cwd, given = os.getcwd(), [*policy.preset, *given]
    if policy.is_rustc:
        # The real rustc comes first. Its response files hold one argument a line.
        command, given = [*policy.command, given[0]], given[1:]
        arguments = expand_response_files(given, str.splitlines)
        rewritten = rewrite_rustc(arguments, policy)
    else:
        command, arguments = policy.command, expand_response_files(given, split_response_file)
        rewritten = rewrite_cc(arguments, policy, cwd)
    passed = rewritten
    if arguments != given:
        # The build used a response file, so the line may be too long without one.
        response_file = f"{policy.workspace}/tmp/arguments-{os.getpid()}"
        with open(response_file, "w", errors="surrogateescape") as file:
            file.write("\n".join(rewritten) if policy.is_rustc else join_response_file(rewritten))
        passed = [f"@{response_file}"]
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
    if policy.is_rustc or _MAKES_NO_OBJECT & set(arguments) or not _is_a_job(arguments):
        os.execvpe(command[0], [*command, *passed], env)
    if _takes_profile(arguments, policy, cwd):
        exit_code, profile_warnings = _run_and_listen([*command, *passed], env)
    else:
        compiler = os.posix_spawn(command[0], [*command, *passed], env)
        exit_code, profile_warnings = os.waitstatus_to_exitcode(os.waitpid(compiler, 0)[1]), None
    if exit_code == 0:
        record(rewritten, policy, profile_warnings)
    return exit_code if exit_code >= 0 else 128 - exit_code


if __name__ == "__main__":
    sys.exit(main(Policy(sys.argv[1]), sys.argv[2:]))
