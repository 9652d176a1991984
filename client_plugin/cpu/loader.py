"""Asks glibc's loader which tier it would take from a multi wheel."""

import os
import subprocess
import sys

from tierwheel.cpu.model import Cpu
from tierwheel.cpu.probes import PROBE_SECONDS
from tierwheel.python.interpreter import Interpreter
from tierwheel.tiers import X86_64, Tier, highest


def loader_tier(interpreter: Interpreter, cpu: Cpu) -> Tier | None:
    """None where there is no such loader. glibc's version does not tell: vendors add the search."""
    if sys.platform != "linux" or cpu.architecture != X86_64:
        return None
    # The loader then prints each place where it looks for the interpreter's own libraries.
    env = os.environ | {"LD_DEBUG": "libs", "LD_LIBRARY_PATH": os.devnull}
    try:
        command = [str(interpreter.executable), "--version"]
        trace = subprocess.run(command, env=env, capture_output=True, timeout=PROBE_SECONDS).stderr
    except subprocess.TimeoutExpired:
        return None
    # Where the interpreter is started by a script, the shell's own trace comes first.
    trace = b"".join(trace.split(b"transferring control")[-2:])
    if b"search path=" not in trace:
        return None
    # A child escapes an emulator, so what this process may run counts too.
    return highest(
        t for t in cpu.tier.steps if t.hwcaps_folder and t.hwcaps_folder.encode() in trace
    )
