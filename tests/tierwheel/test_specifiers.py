"""Specifiers that old releases have, and that installers still take."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from tests.support.programs import tierwheel
from tests.support.wheels import make_wheel
from tierwheel.wheels.specifiers import parse_requires_dist, parse_requires_python

LOOSE = {
    ">=3.6.*": ">=3.6",
    ">= 3.5.*, <4.*": ">=3.5,<4",
    ">=2.7 !=3.0.*": ">=2.7,!=3.0.*",
    ">=2.7,!=3.0*": ">=2.7,!=3.0.*",
    ">='3.7'": ">=3.7",
    ">=3.6.": ">=3.6",
    ">=3.6+": ">=3.6",
    "~=3.7.*": "~=3.7",
    "!=~5.0": "!=5.0.*",
    ">dev": ">0.dev0",
}


@pytest.mark.parametrize(("loose", "strict"), LOOSE.items())
def test_a_loose_specifier_keeps_its_meaning(loose, strict):
    assert parse_requires_python(loose) == SpecifierSet(strict)
    marker = "; extra == 'a'"
    assert parse_requires_dist(f"six2 ({loose}){marker}") == Requirement(f"six2{strict}{marker}")


@given(st.text("<>=!~.*,'+ 3x", max_size=12))
def test_any_requires_python_can_be_judged(text):
    assert parse_requires_python(text).contains("3.11") in (True, False)


def test_a_release_with_loose_specifiers_is_published_listed_and_judged(index, tmp_path):
    wheels = [
        make_wheel(
            tmp_path, tier=tier, requires=["six (>=1.9.*)"], metadata=f"Requires-Python: {text}\n"
        )
        for tier, text in [("baseline", ">=4.1.*"), ("avx2", ">=4.1")]
    ]
    index.upload(*wheels)
    assert 'data-requires-python="&gt;=4.1.*"' in index.http.get("simple/demo/").text
    assert "requires Python >=4.1.*" in tierwheel("doctor", wheels[0], check=False).stdout
