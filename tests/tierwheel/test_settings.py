from argparse import Namespace

import pytest

from tierwheel.errors import UsageError
from tierwheel.index.access import IndexAccess
from tierwheel.index.options import chosen_index
from tierwheel.settings import setting, switch


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("TIERWHEEL_CONFIG", str(tmp_path / "config.toml"))
    return tmp_path / "config.toml"


def test_a_flag_beats_the_environment_which_beats_the_file(config, monkeypatch):
    config.write_text('max-file-size = "file"')
    monkeypatch.setenv("TIERWHEEL_MAX_FILE_SIZE", "")
    assert setting("max-file-size") == "file"
    monkeypatch.setenv("TIERWHEEL_MAX_FILE_SIZE", "environment\r")
    assert setting("max-file-size") == "environment"
    assert setting("max-file-size", "flag") == "flag"


def test_the_file_reads_as_people_save_it(config):
    config.write_bytes(b'\xef\xbb\xbf\r\nAnonymous_Read = true\r\n\r\nreserve = ["a", "b"]\r\n')
    assert (switch("anonymous-read"), setting("reserve")) == (True, "a,b")
    config.write_text('index = "x"', encoding="utf-16")
    with pytest.raises(UsageError, match=r"config\.toml is not TOML in UTF-8"):
        setting("index")


def test_a_switch_that_is_neither_on_nor_off_is_refused(monkeypatch):
    monkeypatch.setenv("TIERWHEEL_ANONYMOUS_READ", "nope")
    with pytest.raises(UsageError, match="true or false"):
        switch("anonymous-read")


@pytest.mark.parametrize(
    "suffix", ["", "/", "/simple", "/avx2/simple/", "/all/simple/", "/legacy/"]
)
def test_any_url_of_an_index_gives_its_root(suffix):
    assert IndexAccess.parse(f"https://host:1/in{suffix}").root == "https://host:1/in/"


@pytest.mark.parametrize(
    ("credentials", "token"),
    [("me:in%2Durl@", "in-url"), ("in-url@", "in-url"), ("__token__@", "given"), ("", "given")],
)
def test_a_token_is_taken_out_of_the_url(credentials, token):
    access = IndexAccess.parse(f"https://{credentials}host", "given")
    assert (access.root, access.token) == ("https://host/", token)
    assert token not in repr(access)


@pytest.mark.parametrize("url", ["host:8080", "ftp://host", "http://", "http://u:secret@h:port"])
def test_a_url_that_is_none_is_refused_and_not_repeated(url):
    with pytest.raises(UsageError, match="must be a URL") as refusal:
        IndexAccess.parse(url)
    assert "secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("index", "token"), [(None, "saved"), ("https://ours/simple", "saved"), ("https://other", None)]
)
def test_a_saved_token_goes_to_the_saved_index_alone(config, index, token):
    config.write_text('index = "https://ours/"\ntoken = "saved"')
    assert chosen_index(Namespace(index=index, token=None)).token == token
