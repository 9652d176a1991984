"""An AVX2 module is dispatched only if every import of it stands behind a check that is enough."""

import pytest

from tests.builder.audit.corpus import MODULE, V3, audit, instruction, kernel, module

pytestmark = pytest.mark.slow

CHECKED = "if has('AVX2'):\n    from . import native\n"
LOADER = "def fast(name):\n if not has_avx2(): return None\n return load(name)\n"


@pytest.fixture(scope="module")
def extension(gcc):
    return gcc.library([module(), kernel("work", V3)])


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (CHECKED, "dispatches"),
        ("\ufeff" + CHECKED.replace("\n", "\r\n"), "dispatches"),
        ("if x: pass\nelif supports(X86_64_V3) and not done:\n import demo.native", "dispatches"),
        ("if avx512:\n try: from .native import *\n except ImportError: pass", "dispatches"),
        ("from . import native  # avx2", "violates"),
        ("try: from . import native as avx2\nexcept ImportError: pass", "violates"),
        ("if sys.platform == 'linux': from . import native  # avx2", "violates"),
        ("if has_sse4: from . import native", "violates"),
        ("if not has_avx2: from . import native", "violates"),
        ("if 'avx2' not in flags: from . import native", "violates"),
        ("if has_avx2 or forced: from . import native", "violates"),
        ("if has_avx2: pass\nelse: from . import native", "violates"),
        (CHECKED + "def later():\n    from . import native", "violates"),
        ("if has_avx: from . import native", "violates"),
        ("if has_avx2: import_module('demo.native')", "dispatches"),
        ("import_module('demo.native')  # avx2", "violates"),
        ("name = 'native.so' if cpu.hasAVX2() else 'plain.so'", "dispatches"),
        ("name = 'plain.so' if cpu.hasAVX2() else 'native.so'", "violates"),
        ("def load():\n if not has_avx2: return\n from . import native", "dispatches"),
        ("def load():\n if level < AVX2: raise Error\n from . import native", "dispatches"),
        ("def load():\n if has_avx2: return\n from . import native", "violates"),
        ("def load():\n if not has_avx2: warn()\n from . import native", "violates"),
        ("def load():\n if not (has_avx2 or x): return\n from . import native", "violates"),
        ("if x:\n if not has_avx2: raise Error\nfrom . import native", "violates"),
        (f"{LOADER}fast('demo.native')", "dispatches"),
        (f"{LOADER}other('demo.native')", "violates"),
        (f"{LOADER}fast('demo.native'); CDLL('native.so')", "violates"),
        (CHECKED + "from .loader import native", "dispatches"),
        (CHECKED + "(", "violates"),
    ],
)
def test_the_condition_must_name_the_tier(tmp_path, extension, source, verdict):
    assert audit(tmp_path, {MODULE: extension, "demo/loader.py": source}).verdict == verdict


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("aesenc %xmm0, %xmm0", "have_aes_ni()", "mode == 'aes'"),
        ("adcx %eax, %eax", "have_bmi2() and have_adx()", "have_bmi2()"),
        ("vpermb %zmm0, %zmm0, %zmm0", "'avx512_vbmi' in flags", "'avx512f' in flags"),
    ],
)
def test_a_feature_beyond_every_tier_needs_its_own_check(gcc, tmp_path, text, right, wrong):
    library = gcc.library([instruction("work", text)])
    for condition, verdict in [(right, "dispatches"), (wrong, "violates")]:
        files = {"demo/libfast.so": library, "demo/a.py": f"if {condition}: CDLL('libfast.so')"}
        assert audit(tmp_path, files).verdict == verdict


def test_one_unchecked_import_elsewhere_is_a_violation(tmp_path, extension):
    files = {MODULE: extension, "demo/loader.py": CHECKED, "demo/more.py": "import demo.native"}
    assert audit(tmp_path, files).verdict == "violates"


def test_a_module_is_checked_through_its_wrapper(tmp_path, extension):
    files = {"demo/_native.so": extension, "demo/native.py": "from . import _native"}
    assert audit(tmp_path, files).verdict == "violates"
    assert audit(tmp_path, files | {"demo/loader.py": CHECKED}).verdict == "dispatches"


def test_a_library_is_checked_only_if_every_module_that_links_it_is(gcc, tmp_path):
    vendored = gcc.library([kernel("work", V3)], "-Wl,-soname,libfast.so", name="libfast.so")
    extension = gcc.library([module()], vendored)
    files = {MODULE: extension, "demo/libfast.so": vendored, "demo/loader.py": CHECKED}
    assert audit(tmp_path, files).verdict == "dispatches"
    assert audit(tmp_path, files | {"demo/second.so": extension}).verdict == "violates"
