"""Stored trust rules and minted tokens keep their meaning."""

import shutil
from pathlib import Path

from index_server.access.tokens import digest_of
from index_server.access.trust import Trust
from index_server.storage.opening import open_store


def test_rules_their_removal_and_their_tokens_are_read(tmp_path):
    store = shutil.copytree(Path(__file__).with_name("trust_1") / "store", tmp_path / "store")
    table = Trust(open_store(str(store))).read().value
    (rule,) = table.active_rules.values()
    assert (rule.name, rule.issuer) == ("wheels", "https://issuer.invalid")
    assert rule.unmet({"repository_id": "1", "ref": "refs/tags/v2"}) == []
    assert rule.unmet({"repository_id": "2", "ref": "refs/heads/v2"}) == ["repository_id", "ref"]
    live, ended = (table.token(digest_of(f"tw_{digit * 64}_ci".encode())) for digit in "01")
    assert (live.state, live.projects, ended.state) == ("active", ("acme-*",), "revoked")
