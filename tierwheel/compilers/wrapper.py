"""Stands in for a compiler: puts the tier's flags on its command line, runs it, and records that.

CFLAGS cannot do this. Packages append `-march=native` after it, and setting it makes
setuptools drop Python's own flags.

This runs for every compiler call, so it imports little.
"""

# ruff: noqa: PTH104, PTH109, PTH113, PTH119, PTH123 (importing pathlib would slow every call)
import json
import os
import re
import sys
import time
import zlib

from tierwheel.compilers.command_lines import (
    MAKES_NO_OBJECT,
    SOURCE,
    expand_response_files,
    is_a_job,
    join_response_file,
    outputs_of,
    split_response_file,
    static_inputs_of,
)
from tierwheel.compilers.complex_multiply import flags_for_one_try, unfuse
from tierwheel.compilers.rewriting import (
    Policy,
    compiles_package_code,
    rewrite_cc,
    rewrite_rustc,
    takes_profile,
    without_random_folder,
)

# A binary that is linked from a stand-in holds these words.
STAND_IN = "tierwheel-stand-in-"
_C_OR_CXX = (".c", ".cc", ".cpp", ".cxx")
# A smaller file may be a build's question to the compiler, and costs little anyway.
_TRIAL_BYTES = 1000
_ELF_WITH_GNU_SYMBOLS = b"\x7fELF\x02\x01\x01\x03"


def main() -> int:
    """Its arguments: the policy as JSON, then the compiler's own."""
    policy = Policy(**json.loads(sys.argv[1]))
    cwd, given, env = os.getcwd(), [*policy.preset, *sys.argv[2:]], _variables(policy)
    if policy.is_rustc:
        # The real rustc comes first. Its response files hold one argument a line.
        command, given = [*policy.command, given[0]], given[1:]
        arguments = expand_response_files(given, str.splitlines)
        rewritten = rewrite_rustc(arguments, policy)
    else:
        command, arguments = list(policy.command), expand_response_files(given, split_response_file)
        rewritten = rewrite_cc(arguments, policy, cwd)
        rewritten += flags_for_one_try(command[-1], rewritten)
        if (
            policy.profiles_by_object
            and "-c" in arguments
            and takes_profile(arguments, policy, cwd)
        ):
            rewritten += ["-dumpdir", _profile_prefix(arguments, policy)]
    # If the build used a response file, the line may be too long without one.
    command += rewritten if arguments == given else [_in_response_file(rewritten, policy)]
    if compiles_package_code(arguments, policy, cwd):
        with open(f"{policy.wrappers}/reached", "w"):
            pass
    if policy.is_rustc or MAKES_NO_OBJECT & set(arguments) or not is_a_job(arguments):
        os.execvpe(command[0], command, env)
    if policy.defers and _can_wait(arguments, policy, cwd):
        command = _stand_in(arguments, policy)
    if takes_profile(arguments, policy, cwd):
        exit_code, profile_warnings = _run_and_listen(command, env)
        if exit_code == 0 and _counts_in_a_resolver(arguments, policy):
            exit_code, _ = _run_and_listen([*command, "-ftls-model=initial-exec"], env)
    else:
        compiler = os.posix_spawn(command[0], command, env)
        exit_code, profile_warnings = os.waitstatus_to_exitcode(os.waitpid(compiler, 0)[1]), None
    if exit_code == 0:
        unfuse(policy.command[-1], rewritten, command, env)
        _record(arguments, rewritten, policy, profile_warnings)
    return exit_code if exit_code >= 0 else 128 - exit_code


def _variables(policy: Policy) -> dict[str, str]:
    env = dict(os.environ)
    # From here on ccache sees the tier's flags, so it is safe. It must not find us again.
    if env.get("CCACHE_DISABLE") == "by-tierwheel":
        del env["CCACHE_DISABLE"]
    if not policy.is_rustc:
        folders = env.get("PATH", os.defpath).split(os.pathsep)
        env["PATH"] = os.pathsep.join(folder for folder in folders if folder != policy.wrappers)
    return env


def _in_response_file(arguments: list[str], policy: Policy) -> str:
    path = f"{policy.workspace}/tmp/arguments-{os.getpid()}"
    with open(path, "w", errors="surrogateescape") as file:
        file.write("\n".join(arguments) if policy.is_rustc else join_response_file(arguments))
    return f"@{path}"


def _profile_prefix(arguments: list[str], policy: Policy) -> str:
    """gcc would name the counts after the object's whole path, which can pass 255 bytes.

    setuptools also compiles one file to one path for each extension, so each time gets a number.
    """
    outputs = map(os.path.realpath, outputs_of(arguments))
    steady = repr([without_random_folder(path, policy.workspace) for path in outputs])
    prefix = f"{policy.wrappers}/{zlib.crc32(steady.encode()):08x}-"
    with open(f"{prefix}uses", "ab") as uses:
        uses.write(b".")
        return f"{prefix}{uses.tell()}-"


def _counts_in_a_resolver(arguments: list[str], policy: Policy) -> bool:
    """The loader runs an ifunc's resolver before a library has the usual thread-local storage.

    gcc's counters need some, so they would crash it. The other kind is too scarce for every file.
    """
    is_counting = any(flag.startswith("-fprofile-generate") for flag in policy.profile_flags)
    is_compiled = policy.profiles_by_object and any(map(SOURCE.match, arguments))
    for path in (
        filter(os.path.isfile, outputs_of(arguments)) if is_counting and is_compiled else ()
    ):
        with open(path, "rb") as file:
            if file.read(len(_ELF_WITH_GNU_SYMBOLS)) == _ELF_WITH_GNU_SYMBOLS:
                return b"resolve" in file.read()
    return False


def _can_wait(arguments: list[str], policy: Policy, cwd: str) -> bool:
    """Not a trial of the compiler, a program that the build may run, or Fortran's modules."""
    sources = [word for word in arguments if SOURCE.match(word) and os.path.isfile(word)]
    if "-c" not in arguments or len(sources) != 1 or not sources[0].endswith(_C_OR_CXX):
        return False
    with open(sources[0], "rb") as file:
        code = file.read()
    is_trial = len(code) < _TRIAL_BYTES or not compiles_package_code(arguments, policy, cwd)
    return not is_trial and not re.search(rb"\bint\s+main\s*\(", code)


def _stand_in(arguments: list[str], policy: Policy) -> list[str]:
    """An object with no code. Its mark shows in which archives and libraries it ends up."""
    source = f"{policy.workspace}/tmp/{STAND_IN}{os.getpid()}-{time.time_ns()}.s"
    with open(source, "w") as file:
        file.write(f'.ident "{os.path.basename(source)}"\n')
    return [policy.command[-1], "-c", source, "-o", *outputs_of(arguments)]


def _run_and_listen(command: list[str], env: dict[str, str]) -> tuple[int, str]:
    """Only its warnings tell that a profile did not fit, and many backends hide those."""
    import subprocess

    env = {**env, "LANGUAGE": "en"}
    result = subprocess.run(command, env=env, stderr=subprocess.PIPE, close_fds=False)
    sys.stderr.buffer.write(result.stderr)
    return result.returncode, result.stderr.decode(errors="replace")


def _record(
    given: list[str], arguments: list[str], policy: Policy, profile_warnings: str | None
) -> None:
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

    outputs, links = outputs_of(arguments), "-c" not in arguments
    inputs = [path for path in static_inputs_of(arguments) if path not in outputs] if links else []
    call = {"program": policy.command[-1], "arguments": arguments, "links": links}
    call |= {"given": given, "folder": os.getcwd()}
    call |= {"inputs": keep("input", inputs), "outputs": keep("output", outputs)}
    with open(f"{entry}.draft", "w") as file:
        json.dump({**call, "profile_warnings": profile_warnings}, file)
    os.rename(f"{entry}.draft", f"{entry}.json")
