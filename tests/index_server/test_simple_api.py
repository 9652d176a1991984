import hashlib
import json
from urllib.parse import urljoin

import pytest
from pypi_simple import ProjectPage, RepositoryPage

from tests.index_server.conftest import JSON, bearer, new_token
from tests.support.wheels import make_release, make_sdist, make_wheel, sha256_of

V1 = "application/vnd.pypi.simple.v1"


@pytest.fixture
def release(client, tmp_path):
    wheels = make_release(tmp_path, "Demo.Pkg", metadata="Requires-Python: >=3.8,<4\n")
    return client.published(*wheels, make_sdist(tmp_path, "demo-pkg"))


@pytest.mark.parametrize(
    ("view", "tiers"),
    [
        ("", ["baseline", "baseline"]),
        ("/baseline", ["baseline", "baseline"]),
        ("/sse4", ["baseline", "baseline"]),
        ("/avx2", ["avx2", "baseline", "baseline"]),
        ("/avx512", ["avx512", "avx2", "baseline", "baseline"]),
        ("/all", ["avx512", "avx2", "baseline", "baseline"]),
    ],
)
def test_both_formats_list_a_views_files_at_links_that_work(client, release, view, tiers):
    url = f"http://testserver{view}/simple/demo-pkg/"
    html, data = client.get(url).text, client.get(url, headers=JSON).json()
    assert [file["_tier"] for file in data["files"]] == tiers
    assert [link.attrs["data-tier"] for link in RepositoryPage.from_html(html).links] == tiers
    for page in (
        ProjectPage.from_html("demo-pkg", html, url),
        ProjectPage.from_json_data(data, url),
    ):
        assert page.repository_version == "1.4"
        for file in page.packages:
            assert (
                hashlib.sha256(client.get(file.url).content).hexdigest() == file.digests["sha256"]
            )
            if file.package_type == "wheel":
                metadata = client.get(file.metadata_url).content
                assert hashlib.sha256(metadata).hexdigest() == file.metadata_digests["sha256"]
                assert file.requires_python == "<4,>=3.8"
            else:
                assert not file.has_metadata


def test_a_file_states_its_size_time_and_cpu_features(client, release):
    page = client.get("/avx2/simple/demo-pkg/", headers=JSON).json()
    best = page["files"][0]
    assert (page["name"], page["versions"]) == ("demo-pkg", ["1.0"])
    assert best["hashes"] == {"sha256": sha256_of(release[1])}
    assert best["size"] == release[1].stat().st_size
    assert best["upload-time"].endswith("Z")
    assert {"avx2", "fma", "sse4_2"} < set(best["_cpu-features"])
    assert "avx512f" not in best["_cpu-features"]
    link = RepositoryPage.from_html(client.get("/avx2/simple/demo-pkg/").text).links[0]
    assert link.attrs["data-cpu-features"].split() == best["_cpu-features"]


def test_the_root_lists_projects(client, release):
    assert client.get("/simple/", headers=JSON).json()["projects"] == [{"name": "demo-pkg"}]
    assert '<a href="demo-pkg/">' in client.get("/avx2/simple/").text


@pytest.mark.parametrize(
    ("typed", "canonical"),
    [
        ("/simple", "/simple/"),
        ("/simple/demo-pkg", "/simple/demo-pkg/"),
        ("/simple/Demo_Pkg/", "/simple/demo-pkg/"),
        ("/AVX-512/simple/demo.pkg", "/avx512/simple/demo-pkg/"),
        ("/x86-64-v3/simple/", "/avx2/simple/"),
        ("/ALL/simple", "/all/simple/"),
    ],
)
def test_other_spellings_redirect_below_any_prefix(client, typed, canonical):
    response = client.get(typed)
    assert response.status_code == 301
    assert urljoin(f"http://proxy/in{typed}", response.headers["location"]) == (
        f"http://proxy/in{canonical}"
    )


@pytest.mark.parametrize(
    "path",
    ["/simple/absent/", "/avx9/simple/", "/simple/%2e%2e/", "/simple/a%0Ab/", "/simple/a%0A/"],
)
def test_what_does_not_exist_is_one_line_of_404(client, path):
    response = client.get(path)
    assert (response.status_code, response.text.count("\n")) == (404, 1)


def test_a_project_may_be_named_like_a_route(client, tmp_path):
    for name in ("simple", "all"):
        client.published(make_wheel(tmp_path, name))
        assert client.get(f"/simple/{name}/", headers=JSON).json()["name"] == name


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", "text/html"),
        ("*/*", "text/html"),
        ("text/html,application/xhtml+xml,*/*;q=0.8", "text/html"),
        (f"{V1}+json, {V1}+html; q=0.1, text/html; q=0.01", f"{V1}+json"),
        (f"text/html, {V1}+json", f"{V1}+json"),
        (f"{V1}+json;q=0.2, {V1}+html", f"{V1}+html"),
        ("APPLICATION/vnd.pypi.simple.latest+JSON", f"{V1}+json"),
        ("text/html;q=0, */*", f"{V1}+json"),
    ],
)
def test_the_format_is_negotiated(client, release, accept, chosen):
    response = client.get("/simple/demo-pkg/", headers={"accept": accept})
    assert response.headers["content-type"].partition(";")[0] == chosen


@pytest.mark.parametrize("accept", ["image/png", "application/vnd.pypi.simple.v2+json", ";;q=,"])
def test_a_format_that_is_not_on_offer_is_406(client, release, accept):
    assert client.get("/simple/demo-pkg/", headers={"accept": accept}).status_code == 406


def test_an_etag_holds_on_every_replica_until_the_page_changes(client, serve, store, tmp_path):
    client.published(make_wheel(tmp_path))
    first = client.get("/simple/demo/")
    assert first.headers["cache-control"] == "private, no-cache"
    assert first.headers["vary"] == "Accept, Accept-Encoding"
    known = {"if-none-match": f"W/{first.headers['etag']}"}
    assert serve(store).get("/simple/demo/", headers=known).status_code == 304
    assert client.get("/simple/demo/", headers=known | JSON).status_code == 200
    client.published(make_wheel(tmp_path, version="2.0"))
    assert "demo-2.0" in client.get("/simple/demo/", headers=known).text


def test_a_repeated_answer_goes_only_to_the_same_request(client, store, release):
    limited = bearer(new_token(store, "limited", projects=("other",)))
    url = "/simple/demo-pkg/"
    for _ in range(2):
        html = client.get(url)
        assert "avx2" in client.get(f"/avx2{url}").text
        assert client.get(url, headers=JSON).json()["name"] == "demo-pkg"
        assert client.get(url, headers={"if-none-match": html.headers["etag"]}).status_code == 304
        assert client.get(url, headers=limited).status_code == 404
        assert client.get(url, headers={"authorization": ""}).status_code == 401
        assert client.get(url).text == html.text
    assert 'route="simple",status="200"} 8.0' in client.get("/metrics").text


def test_a_page_is_compressed_only_for_those_who_ask(client, release):
    packed = client.get("/simple/demo-pkg/", headers={"accept-encoding": "br, gzip"})
    plain = client.get("/simple/demo-pkg/", headers={"accept-encoding": "gzip;q=0"})
    assert packed.headers["content-encoding"] == "gzip"
    assert "content-encoding" not in plain.headers
    assert packed.text == plain.text
    assert packed.headers["etag"] != plain.headers["etag"]


def test_markup_in_a_yank_reason_stays_text(client, tmp_path):
    reason = '"><script>alert(1)</script> & more'
    client.published(make_wheel(tmp_path))
    client.withdraw("yank", reason=reason)
    html = client.get("/simple/demo/").text
    assert "<script>" not in html
    assert ProjectPage.from_html("demo", html).packages[0].yanked_reason == reason


def test_a_tier_newer_than_the_server_is_on_the_full_list_alone(client, serve, store, tmp_path):
    client.published(*make_release(tmp_path))
    path = store.root / "projects" / "demo.json"
    manifest = json.loads(path.read_text())
    manifest["files"][-1]["tier"] = "amx"
    path.write_text(json.dumps(manifest))
    older = serve(store)
    assert [file["_tier"] for file in older.files(view="avx512")] == ["avx2", "baseline"]
    assert "amx" in [file["_tier"] for file in older.files(view="all")]


def test_the_metrics_name_each_method_of_http_and_no_other(client):
    for method in ("DELETE", "INVENTED"):
        client.request(method, "/api/v1/tokens/absent")
    metrics = client.get("/metrics").text
    assert 'method="DELETE",route="api",status="404"} 1.0' in metrics
    assert ('method="other"' in metrics, "INVENTED" in metrics) == (True, False)


def test_uv_alone_gets_the_spelling_that_sorts_the_best_wheel_first(client, tmp_path):
    baseline, avx2 = client.published(*make_release(tmp_path, tiers=("baseline", "avx2")))
    for agent, first in [("pip/26", baseline), ("uv/0.13", avx2), ("pip/26", baseline)]:
        files = client.get("/avx2/simple/demo/", headers=JSON | {"user-agent": agent}).json()[
            "files"
        ]
        assert min(files, key=lambda file: file["filename"])["url"].endswith(first.name)
