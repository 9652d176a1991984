"""Shapes of machine code that real compilers gave, and that the corpus does not."""

import pytest

from tests.builder.audit.corpus import MODULE, audit

pytestmark = pytest.mark.slow

FALLS_TOWARDS_ITS_KERNEL = """
.globl work
.type work, @function
.type fast, @function
work: cpuid
    test %ebx, %ebx
    jne fast
    call abort@PLT
.size work, . - work
fast: shlx %eax, %eax, %eax
    ret
.size fast, . - fast
"""


def test_a_call_that_never_returns_does_not_lead_to_the_next_function(gcc, tmp_path):
    source = tmp_path / "work.s"
    source.write_text(FALLS_TOWARDS_ITS_KERNEL)
    assert audit(tmp_path, {MODULE: gcc.library([(str(source),)])}).verdict == "dispatches"
