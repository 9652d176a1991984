"""Runs the user's command once, and reads its time and result."""

import json
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from io import SEEK_END
from os import fstat
from pathlib import Path
from typing import IO

from builder.toolchain.processes import TAIL_LINES, CommandFailed, Descendants

MAX_OUTPUT_BYTES = 256 * 1024**2
MAX_LINE_BYTES = 4 * 1024**2
_SECONDS_RANGE = (1e-9, 1e9)
_SHOWN_BYTES = 4096
_WATCH_SECONDS = 0.25
_EXAMPLE = '{"seconds": 1.5}'


@dataclass(frozen=True)
class Reading:
    seconds: float
    is_own_timing: bool
    result: object = None
    # The end of what the command printed.
    output: str = ""


def take_reading(
    command: str, folder: Path, env: Mapping[str, str], timeout: float, flag: str = "--timeout"
) -> Reading:
    """The message of a `CommandFailed` continues "the command". `flag` sets the timeout."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            wall_seconds = _run(command, folder, env, timeout, stdout, stderr)
            seconds, result = parse_last_line(_end_of(stdout, MAX_LINE_BYTES + 1))
        except TimeoutError:
            problem = f"did not end within {timeout:g} seconds. Fix it, or raise {flag}"
            raise CommandFailed(problem, _shown(stdout, stderr)) from None
        except ValueError as error:
            raise CommandFailed(str(error), _shown(stdout, stderr)) from None
        return Reading(seconds or wall_seconds, bool(seconds), result, _shown(stdout, stderr))


def parse_last_line(output: bytes) -> tuple[float | None, object]:
    """`seconds` and `result`. A figure that cannot be read never falls back on the wall clock."""
    earlier, newline, last = output.rstrip().rpartition(b"\n")
    if len(output) > MAX_LINE_BYTES and not newline:
        raise ValueError(
            f"ended with a line of more than {MAX_LINE_BYTES >> 20} MiB. Print a smaller result"
        )
    # A progress bar ends its lines with a carriage return alone.
    line = last.rpartition(b"\r")[2].decode("utf-8-sig", "replace").strip()
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        attempt = earlier[-_SHOWN_BYTES:].decode(errors="replace") if line == "}" else line
        if "{" in attempt and re.search(r"""(?i)["'{]seconds["']?\s*:""", attempt):
            raise ValueError(
                f"printed `seconds`, but its last line is not JSON. Print one like {_EXAMPLE}"
            ) from None
        return None, None
    if not isinstance(fields, dict):
        return None, None
    fields = {key.lower(): value for key, value in fields.items()}
    if "seconds" not in fields:
        return None, fields.get("result")
    seconds, (least, most) = fields["seconds"], _SECONDS_RANGE
    if type(seconds) not in (int, float) or not least <= seconds <= most:
        raise ValueError(f"printed no valid `seconds`. Print a number above 0, as in {_EXAMPLE}")
    return seconds, fields.get("result")


def _run(
    command: str,
    folder: Path,
    env: Mapping[str, str],
    timeout: float,
    stdout: IO[bytes],
    stderr: IO[bytes],
) -> float:
    descendants = Descendants()
    # A wait with a timeout polls, which would round the time up. So a thread waits with none.
    with ThreadPoolExecutor(1) as waiter:
        try:
            started = time.perf_counter()
            process = subprocess.Popen(
                command,
                shell=True,
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
            ending = waiter.submit(lambda: (process.wait(), time.perf_counter()))
            while not wait([ending], _WATCH_SECONDS).done:
                if time.perf_counter() - started > timeout:
                    raise TimeoutError
                if sum(fstat(f.fileno()).st_size for f in (stdout, stderr)) > MAX_OUTPUT_BYTES:
                    raise ValueError(f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB. Quieten it")
        finally:
            # What one run leaves behind would slow the next.
            descendants.end()
    exit_code, ended = ending.result()
    if exit_code:
        raise ValueError(f"failed ({_describe(exit_code)}). Fix the command, or that build")
    return ended - started


def _describe(exit_code: int) -> str:
    # A shell reports its child's signal as 128 and the signal's number.
    names = {code: each.name for each in signal.Signals for code in (-each, 128 + each)}
    return f"killed by {names[exit_code]}" if exit_code in names else f"exit code {exit_code}"


def _shown(*outputs: IO[bytes]) -> str:
    texts = (_end_of(output, _SHOWN_BYTES).decode(errors="replace").strip() for output in outputs)
    return "\n".join(line for text in texts for line in text.splitlines()[-TAIL_LINES:])


def _end_of(file: IO[bytes], size: int) -> bytes:
    file.seek(max(0, file.seek(0, SEEK_END) - size))
    return file.read(size)
