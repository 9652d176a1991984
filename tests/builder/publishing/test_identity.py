"""`tierwheel publish` in a CI job that has no token to publish with."""

import pytest

from tests.support.issuer import GITLAB_JOB, rule_for, start_issuer
from tests.support.results import make_results, save_results
from tests.support.servers import create_token, start_index
from tests.support.wheels import make_release, make_wheel
from tierwheel import cli

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trusting(tmp_path_factory):
    with start_index(tmp_path_factory.mktemp("store")) as index, start_issuer() as issuer:
        for rule in ({"name": "hub"}, {"name": "lab", "claims": {"project_id": "20"}}):
            added = index.http.post(
                "api/v1/trust", json=rule_for(issuer.url, projects=["ci-*"], **rule)
            )
        yield index, issuer, added.json()["audience"]


@pytest.fixture
def publish(trusting, monkeypatch, capsys):
    def in_a_job(path, env, exit_code=0):
        with monkeypatch.context() as job:
            for name, value in env.items():
                job.setenv(name, value)
            code = cli.main(["publish", str(path), "--index", trusting[0].url])
        printed = "".join(capsys.readouterr())
        assert code == exit_code, printed
        assert not any(token.split(".")[1] in printed for token in trusting[1].issued)
        return printed

    return in_a_job


def authors(index, project):
    history = index.http.get(f"api/v1/projects/{project}").json()["history"]
    return {change["by"].split()[0] for change in history}


def test_on_github_it_asks_for_the_identity_and_sends_results_too(trusting, publish, tmp_path):
    index, issuer, _ = trusting
    wheels = make_release(tmp_path, "ci-hub", tiers=("baseline", "avx2"))
    save_results(tmp_path, make_results(wheels, {"baseline": 2, "avx2": 1}))
    assert publish(tmp_path, issuer.github_env).count("published") == 3
    assert authors(index, "ci-hub") == {"hub"}
    assert publish(tmp_path, issuer.github_env).count("unchanged") == 3


def test_on_gitlab_the_identity_beats_a_token_that_reads_and_is_spent(trusting, publish, tmp_path):
    index, issuer, audience = trusting
    env = {"TIERWHEEL_TOKEN": create_token(index.store, "reader", "read")}
    env["TIERWHEEL_ID_TOKEN"] = issuer.token(audience, GITLAB_JOB) + "\r\n"
    publish(wheel := make_wheel(tmp_path, "ci-lab"), env)
    assert authors(index, "ci-lab") == {"lab"}
    assert "spent" in publish(wheel, env, 1)


def test_a_token_that_can_publish_is_used_in_place_of_the_identity(trusting, publish, tmp_path):
    index, issuer, _ = trusting
    publish(make_wheel(tmp_path, "other"), issuer.github_env | index.env)
    assert authors(index, "other") == {"tests"}


def test_each_failure_says_what_to_change(trusting, publish, tmp_path):
    index, issuer, audience = trusting
    wheel = make_wheel(tmp_path, "ci-none")
    for env, words in [
        ({"GITHUB_ACTIONS": "true"}, "id-token: write"),
        ({"GITLAB_CI": "true"}, "id_tokens"),
        (issuer.github_env | {"ACTIONS_ID_TOKEN_REQUEST_TOKEN": "wrong"}, "no identity token"),
        ({"TIERWHEEL_ID_TOKEN": issuer.token("$TIERWHEEL_AUDIENCE")}, audience),
        ({"TIERWHEEL_ID_TOKEN": issuer.token(audience, repository_id="1")}, "trust add"),
    ]:
        (line,) = publish(wheel, env, 1).splitlines()
        assert words in line
    assert "ci-*" in publish(make_wheel(tmp_path, "theirs"), issuer.github_env, 1)
    assert index.http.get("api/v1/projects/ci-none").status_code == 404
