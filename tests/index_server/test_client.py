"""The index hands out its client."""

import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from index_server.maintenance.client import PROJECTS, add_client
from tests.support.programs import ROOT, program, run, tierwheel
from tests.support.servers import start_index
from tests.support.wheels import make_wheel


def test_the_table_follows_pyproject():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = [Requirement(each).name for each in settings["project"]["dependencies"]]
    assert [*PROJECTS] == [*needed, "tierwheel"]
    assert (
        PROJECTS["tierwheel"] == settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    )


def test_a_repeat_adds_nothing_and_changed_code_is_a_higher_build(store, monkeypatch):
    monkeypatch.setattr("index_server.maintenance.client.PROJECTS", only := {})
    only["tierwheel"] = ["client_plugin.cpu"]
    (first,) = add_client(store, "tests").added
    assert add_client(store, "tests").existing == [first]
    only["tierwheel"] = ["client_plugin.commands"]
    assert add_client(store, "tests").added == [first.replace("-1-", "-2-")]


@pytest.mark.slow
def test_upstream_keeps_the_dependencies_and_never_gives_the_client(index, tmp_path):
    """`index` is the upstream here."""
    pure = {"tag": "py3-none-any"}
    index.upload(make_wheel(tmp_path, "tierwheel", "99", **pure))
    index.upload(*(make_wheel(tmp_path, "urllib3", v, **pure) for v in (version("urllib3"), "1.0")))
    ours = tmp_path / "ours"
    with start_index(ours, "--upstream", index.view()) as mirror:
        assert mirror.http.get("simple/tierwheel/").status_code == 404
        refused = mirror.http.put("api/v1/projects/tierwheel/overlay", json={"enabled": True})
        assert refused.status_code == 409
        assert "urllib3-1.0" in mirror.http.get("simple/urllib3/").text
        tierwheel("store", "add-client", "--store", ours)
        for installer in ([program("pip")], [program("uv"), "pip"]):
            target = tmp_path / f"by-{len(installer)}"
            options = ["--no-cache-dir", "--no-compile", "-i", mirror.view(), "--target", target]
            run(*installer, "install", *options, "tierwheel")
            assert (target / "client_plugin" / "__init__.py").exists()
            assert (target / "urllib3" / "__init__.py").read_text() == "TIER = 'stock'\n"
        assert "urllib3-1.0" in mirror.http.get("simple/urllib3/").text
        index.upload(make_wheel(tmp_path, "py-cpuinfo", "99", **pure))
        tierwheel("status", env=mirror.env, cwd=tmp_path)
    assert index.log.read_text().count("/tierwheel") == 0
