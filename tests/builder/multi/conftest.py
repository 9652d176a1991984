import pytest

from builder.multi.combine import Choices, combine
from tests.builder.multi.packages import make_tiers, unpacked


@pytest.fixture
def install(tmp_path):
    """Combines a package's tiers, and unpacks the multi wheel into `tmp_path`."""

    def combine_and_unpack(files_of, name="demo", tiers=("baseline", "avx2"), **choices):
        wheels = make_tiers(tmp_path / "dist", files_of, tiers, name)
        (combined,) = combine(wheels, choices=Choices(**choices))
        unpacked(tmp_path, combined.path)
        return combined

    return combine_and_unpack
