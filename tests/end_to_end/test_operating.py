"""An index's weeks after the first day, as one story."""

import json
import time
from pathlib import Path

import pytest

from tests.support.programs import make_environment, program, run, tierwheel
from tests.support.wheels import make_release

pytestmark = pytest.mark.slow


def test_ci_publishes_a_new_host_installs_and_a_bad_version_is_shut_out(front, issuer, tmp_path):
    replicas = first, second = front.replicas
    uv, pip = [program("uv"), "--no-cache"], [program("pip"), "--no-cache-dir"]

    # CI publishes with no secret. nginx spreads uv's requests over both replicas.
    rule = (
        f"trust add ci --github 456789 --ref refs/heads/main --project demo --issuer {issuer.url}"
    )
    tierwheel(*rule.split(), "--index", first.url, env=first.env)
    wheels = make_release(tmp_path / "dist", tiers=("baseline", "sse4"))
    publish = ["publish", "--trusted-publishing", "always", "--publish-url", f"{front.url}legacy/"]
    run(*uv, *publish, *wheels, env=issuer.github_env | {"SSL_CERT_FILE": front.certificate})
    history = second.http.get("api/v1/projects/demo").json()["history"]
    assert {change["by"].partition(" at ")[0] for change in history} == {
        "ci (repo:acme/wheels:ref:refs/heads/main"
    }

    # A new host has pip and a token, and the index has no upstream.
    tierwheel("store", "add-client", "--store", first.store)
    python = make_environment(tmp_path / "host")
    run(*pip, "--python", python, "install", "--no-compile", "-i", second.view(), "tierwheel")

    def client(*arguments, check=True):
        command = [python.with_name("tierwheel"), *arguments, "--tier", "sse4"]
        return run(
            *command, env=second.env | {"PATH": Path(uv[0]).parent}, cwd=tmp_path, check=check
        )

    client("install", "--installer", "uv", "demo")
    client("check", "--strict")
    (tmp_path / "requirements.in").write_text("demo")
    locks = {replica.url: tmp_path / f"pylock.r{n}.toml" for n, replica in enumerate(replicas)}
    for replica in replicas:
        lock = ["-o", locks[replica.url], "--index-url", replica.view()]
        run(*uv, "pip", "compile", tmp_path / "requirements.in", *lock)

    def installs(replica):
        """By pip, by uv, and by a lock file, which skips the page."""
        (netrc := tmp_path / "netrc").write_text(f"default login any password {replica.token}")
        into = ["--target", tmp_path / f"target-{time.monotonic_ns()}"]
        commands = [
            [*pip, "install", "--index-url", replica.view(), "demo==1.0"],
            [*uv, "pip", "install", "--index-url", replica.view(), "demo==1.0"],
            [*uv, "pip", "install", "--reinstall", "-r", locks[replica.url]],
        ]
        return [run(*each, *into, env={"NETRC": netrc}, check=False) for each in commands]

    tierwheel("block", "Demo==1.0", "--reason", "steals keys", env=first.env)
    time.sleep(2)
    for replica in replicas:
        by_pip, by_uv, by_lock = installs(replica)
        assert "No matching distribution" in by_pip.stderr
        assert "No solution" in by_uv.stderr
        assert "403 Forbidden" in by_lock.stderr
    failed = client("check", "--strict", "--json", check=False)
    assert failed.returncode == 1
    assert "steals keys" in str(json.loads(failed.stdout)["findings"])

    tierwheel("unblock", "demo==1.0", env=second.env)
    time.sleep(2)
    assert [attempt.returncode for attempt in installs(first)] == [0, 0, 0]
    client("check", "--strict")

    (identity,) = issuer.issued
    assert "spent before" in first.http.post("_/oidc/mint-token", json={"token": identity}).text
    logs = [front.folder / "tierwheel.log", first.log, second.log]
    logged = "".join(log.read_text() for log in logs)
    assert "burn-token" in logged
    assert not any(part in logged for part in identity.split("."))
