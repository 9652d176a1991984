import pytest

from tests.builder.building.conftest import own_folders  # noqa: F401
from tests.builder.releasing.team import Team
from tests.support.programs import program
from tests.support.servers import start_index
from tests.support.upstream import StaticIndex


@pytest.fixture
def team(tmp_path):
    program("cc")
    with (
        StaticIndex(tmp_path / "upstream") as upstream,
        start_index(
            tmp_path / "store", "--upstream", upstream.url, "--upstream-ttl", "0s"
        ) as index,
    ):
        yield Team(tmp_path, upstream, index)
