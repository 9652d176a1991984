"""Reads a run's time and result from what it printed, or else keeps the files that it wrote."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from builder.toolchain.processes import CommandFailed
from builder.workload import Run
from tierwheel.files import sha256_of
from tierwheel.results import TimedBy

MAX_LINE_BYTES = 4 * 1024**2
# Other files are known by their hash.
_MAX_TEXTS, _MAX_TEXT_BYTES = 20, 16 * 1024**2
_SECONDS_RANGE = (1e-9, 1e9)
_EXAMPLE = '{"seconds": 1.5}'


@dataclass(frozen=True)
class Reading:
    run: Run
    # These come from its last line.
    own_seconds: float | None = None
    result: object = None
    # With no result: what is in each file that it wrote, by path.
    files: Mapping[str, bytes] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.run.cpu_seconds if self.run.is_served else self.own_seconds or self.run.seconds

    @property
    def timed_by(self) -> TimedBy:
        if self.run.is_served:
            return "server CPU"
        return "command" if self.own_seconds else "wall clock"


def read(run: Run) -> Reading:
    """A figure that cannot be read never falls back on the wall clock."""

    def refusal(problem: str) -> CommandFailed:
        return CommandFailed(f"the command {problem}", run.tail)

    earlier, _, last = run.stdout.rstrip().rpartition(b"\n")
    # A progress bar ends its lines with a carriage return alone.
    line = last.rpartition(b"\r")[2].decode("utf-8-sig", "replace").strip()
    if len(line) > MAX_LINE_BYTES:
        raise refusal(f"ended with a line of more than {MAX_LINE_BYTES >> 20} MiB. Print less")
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        attempt = earlier[-4096:].decode(errors="replace") if line == "}" else line
        if "{" in attempt and re.search(r"""(?i)["'{]seconds["']?\s*:""", attempt):
            way_out = f"Print one like {_EXAMPLE}"
            raise refusal(f"printed `seconds`, but its last line is not JSON. {way_out}") from None
        fields = None
    fields = {k.lower(): v for k, v in fields.items()} if isinstance(fields, dict) else {}
    seconds, (least, most) = fields.get("seconds", 1), _SECONDS_RANGE
    if type(seconds) not in (int, float) or not least <= seconds <= most:
        raise refusal(f"printed no valid `seconds`. Print a number above 0, as in {_EXAMPLE}")
    result = fields.get("result")
    return Reading(run, fields.get("seconds"), result, _files_of(run) if result is None else {})


def _files_of(run: Run) -> dict[str, bytes]:
    files, paths = {}, run.written()
    for path in paths:
        is_small = len(paths) <= _MAX_TEXTS and path.stat().st_size <= _MAX_TEXT_BYTES
        is_text = is_small and b"\0" not in (content := path.read_bytes())
        name = str(path).encode(errors="replace").decode()  # It may go into JSON.
        files[name] = content if is_text else sha256_of(path).encode()
    return files
