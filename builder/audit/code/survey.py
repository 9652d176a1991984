"""Decodes all of a binary's code once, and notes which functions use more than the baseline."""

import os
import re
import signal
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import count, islice, pairwise
from operator import attrgetter
from pathlib import Path
from threading import Thread
from typing import NamedTuple

from iced_x86 import Code, Decoder, FlowControl, Mnemonic

from builder.audit.code.features import (
    ABOVE_BASELINE,
    COPYING,
    DATA,
    VECTOR_COMPUTING,
    VEX,
    features_of,
)
from builder.audit.formats.binary import Binary
from tierwheel.cli import load_part

# A longer function is taken in parts, so that memory does not grow with it.
MAX_FUNCTION_BYTES = 4 * 1024**2
# A function costs as much as dozens of instructions, so where they are denser than a compiler's,
# each takes in those that follow it.
MANY_FUNCTIONS, MIN_MEAN_FUNCTION_BYTES, JOINED_INSTRUCTIONS = 16_384, 32, 4096
BATCH_BYTES = 2 * 1024**2
# Below this, starting processes costs more than it saves.
MIN_PARALLEL_BYTES = 16 * 1024**2
MAX_PROCESSES = 8

_LEAVING = (FlowControl.RETURN, FlowControl.UNCONDITIONAL_BRANCH, FlowControl.INDIRECT_BRANCH)
_LONG_NOP = rb"\x66{0,8}\x2e?\x0f\x1f(?:\0|\x40\0|\x44\0\0|\x80\0{4}|\x84\0{5})"
_PADDING = re.compile(rb"(?:\0\0++|\xcc++|\x66?\x90|%b)*+" % _LONG_NOP)
# EVEX, VEX and REX2, under which AVX10 and APX add their instructions.
_NEW_ENCODING = re.compile(rb"[\x62\xc4\xd5]...", re.DOTALL)
_code_of = attrgetter("code")


class _Batch(NamedTuple):
    path: Path
    offset: int
    # (address, size, whether a table lists it as a function), with no bytes between them.
    spans: list[tuple[int, int, bool]]


@dataclass
class CodeSurvey:
    """Each function is known by its first address."""

    starts: "array[int]" = field(default_factory=lambda: array("Q"))
    ends: "array[int]" = field(default_factory=lambda: array("Q"))
    # function: the features above the baseline that it uses.
    features: dict[int, frozenset[str]] = field(default_factory=dict)
    with_cpuid: set[int] = field(default_factory=set)
    # The functions whose only use of vectors is to copy memory, by their encoding.
    copying_with_vex: list[int] = field(default_factory=list)
    copying_with_sse: int = 0
    # With no table, what looks like the next function may be a case of this one's switch.
    continued_by: dict[int, int] = field(default_factory=dict)
    undecoded_bytes: int = 0
    # Where a listed function has what may be an instruction that is newer than the decoder.
    unknown: list[int] = field(default_factory=list)

    def extend(self, later: "CodeSurvey") -> None:
        self.starts += later.starts
        self.ends += later.ends
        self.features |= later.features
        self.with_cpuid |= later.with_cpuid
        self.copying_with_vex += later.copying_with_vex
        self.copying_with_sse += later.copying_with_sse
        self.continued_by |= later.continued_by
        self.undecoded_bytes += later.undecoded_bytes
        self.unknown += later.unknown

    def add(self, start: int, code: bytes, *, listed: bool) -> None:
        used = set(map(_code_of, Decoder(64, code)))
        if not DATA.isdisjoint(used):
            # Assembly keeps tables among its code. What comes before them is still code.
            size, data = _before_data(code) if listed else (0, len(code))
            if _NEW_ENCODING.match(code, data):
                self.unknown.append(start + data)
            self.undecoded_bytes += len(code) - size
            if not size:
                return
            code = code[:size]
            used = set(map(_code_of, Decoder(64, code)))
        self.starts.append(start)
        self.ends.append(start + len(code))
        if Code.CPUID in used:
            self.with_cpuid.add(start)
        if high := ABOVE_BASELINE.intersection(used):
            self.features[start] = _shared(frozenset().union(*map(features_of, high)))
        if VECTOR_COMPUTING.isdisjoint(used) and (copying := COPYING.intersection(used)):
            if VEX.isdisjoint(copying):
                self.copying_with_sse += 1
            else:
                self.copying_with_vex.append(start)


def survey(binary: Binary) -> CodeSurvey:
    whole = CodeSurvey()
    for part in _survey_batches(binary):
        whole.extend(part)
    return whole


def _survey_batches(binary: Binary) -> Iterator[CodeSurvey]:
    processes = min(os.cpu_count() or 1, MAX_PROCESSES)
    if processes == 1 or binary.code_size < MIN_PARALLEL_BYTES:
        yield from map(_survey_batch, _batches(binary))
        return
    # Imported here to keep a small audit quick to start.
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # A fork is unsafe beside a build's threads.
    with ProcessPoolExecutor(processes, get_context("spawn"), load_part, ("builder",)) as pool:
        yield from pool.map(_survey_in_worker, _batches(binary))


def _survey_in_worker(batch: _Batch) -> CodeSurvey:
    _start_worker()
    return _survey_batch(batch)


@cache
def _start_worker() -> None:
    """Ctrl-C is the parent's to report. A parent that is killed cannot end its workers."""
    from multiprocessing import parent_process

    def end_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=end_with_parent, daemon=True).start()


def _batches(binary: Binary) -> Iterator[_Batch]:
    known = sorted(binary.functions)
    for region in binary.code:
        inside = known[bisect_right(known, region.address) : bisect_left(known, region.end)]
        first = region.address
        spans: list[tuple[int, int, bool]] = []
        for start, limit in pairwise([region.address, *inside, region.end]):
            end = min(start + binary.functions.get(start, 0), limit)
            for low, high, listed in ((start, end, True), (end, limit, False)):
                for part in range(low, high, MAX_FUNCTION_BYTES):
                    if part - first >= BATCH_BYTES:
                        yield _Batch(binary.path, region.offset + first - region.address, spans)
                        first, spans = part, []
                    spans.append((part, min(high - part, MAX_FUNCTION_BYTES), listed))
        yield _Batch(binary.path, region.offset + first - region.address, spans)


def _survey_batch(batch: _Batch) -> CodeSurvey:
    found = CodeSurvey()
    with batch.path.open("rb") as file:
        file.seek(batch.offset)
        for start, size, listed in batch.spans:
            code = file.read(size)
            if listed:
                found.add(start, code, listed=True)
            elif _after_padding(code, 0) < size:
                earlier = len(found.starts)
                for first, last in _split_unlisted(code):
                    found.add(start + first, code[first:last], listed=False)
                found.continued_by.update(pairwise(found.starts[earlier:]))
    return found


@cache
def _shared(features: frozenset[str]) -> frozenset[str]:
    """One object for all the functions, of which there can be 500,000, that use the same set."""
    return features


def _split_unlisted(code: bytes) -> Iterator[tuple[int, int]]:
    """Code that no table lists ends where it leaves, unless a branch has jumped past there."""
    start = _after_padding(code, 0)
    decoder = Decoder(64, code)
    for found in count():
        if start == len(code):
            return
        decoder.position = decoder.ip = furthest = start
        if found > MANY_FUNCTIONS + start // MIN_MEAN_FUNCTION_BYTES:
            deque(islice(decoder, JOINED_INSTRUCTIONS), maxlen=0)
        for instruction in decoder:
            flow = instruction.flow_control
            # A function that is one short jump is a call to its neighbour.
            is_local_jump = instruction.is_jmp_short and instruction.ip > start
            is_branch = is_local_jump or flow == FlowControl.CONDITIONAL_BRANCH
            if is_branch and instruction.near_branch_target < len(code):
                furthest = max(furthest, instruction.near_branch_target)
            is_last = flow in _LEAVING or instruction.mnemonic in (Mnemonic.UD2, Mnemonic.INT3)
            if is_last and instruction.next_ip > furthest:
                break
        yield start, decoder.position
        start = _after_padding(code, decoder.position)


def _after_padding(code: bytes, position: int) -> int:
    match = _PADDING.match(code, position)
    return match.end() if match else position


def _before_data(code: bytes) -> tuple[int, int]:
    """Where the last path before the first byte of data ends, and where that byte is."""
    size = 0
    for instruction in Decoder(64, code):
        if instruction.code in DATA:
            return size, instruction.ip
        if instruction.flow_control in _LEAVING:
            size = instruction.next_ip
    return size, len(code)
