"""Where an index is, how to get in, and what to say when that fails."""

import argparse
import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tierwheel.errors import TierwheelError, UsageError
from tierwheel.settings import given_setting, read_config, setting
from tierwheel.tiers import TIER_BY_NAME, Tier

# The user name that installers and uploaders send beside a token.
TOKEN_USER = "__token__"

# People paste the URL that they gave to pip or twine.
_ROUTE_SUFFIX = re.compile(rf"((/(all|{'|'.join(TIER_BY_NAME)}))?/simple|/legacy)?/*$")


class IndexRequestFailed(TierwheelError):
    """The index could not be reached, or it refused."""


@dataclass(frozen=True)
class IndexAccess:
    # Ends with a slash, and never holds credentials.
    root: str
    token: str | None = field(default=None, repr=False)

    @staticmethod
    def add_arguments(parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--index", metavar="URL", help="the index's root URL (default: TIERWHEEL_INDEX)"
        )
        parser.add_argument(
            "--token", help="prefer TIERWHEEL_TOKEN: other users of a host can read arguments"
        )

    @classmethod
    def from_arguments(cls, args: argparse.Namespace) -> "IndexAccess":
        url = setting("index", args.index)
        if url is None:
            raise UsageError("no index is set. Pass --index URL, or set TIERWHEEL_INDEX")
        token = given_setting("token", args.token)
        # A saved token belongs to the index that was saved with it, and goes to no other.
        if not token and cls.parse(read_config().get("index") or url).root == cls.parse(url).root:
            token = setting("token")
        return cls.parse(url, token)

    @classmethod
    def parse(cls, url: str, token: str | None = None) -> "IndexAccess":
        """Credentials in the URL are taken out of it, and beat `token`."""
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or re.search(r"\s", url):
            raise UsageError("the index must be a URL such as https://wheels.example.com")
        in_url = unquote(parts.password or parts.username or "")
        token = token if in_url in ("", TOKEN_USER) else in_url
        if token and not re.fullmatch(r"[!-~]+", token):
            raise UsageError("the token holds a space or an unusual character. Copy it again")
        host = parts.netloc.rpartition("@")[2]
        return cls(f"{parts.scheme}://{host}{_ROUTE_SUFFIX.sub('', parts.path)}/", token)

    def view_url(self, tier: Tier) -> str:
        return f"{self.root}{tier}/simple/"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"} if self.token else {}

    def unreachable(self, reason: object) -> IndexRequestFailed:
        return IndexRequestFailed(
            f"cannot reach the index at {self.root} ({reason}). "
            "Check the URL, and that `tierwheel serve` is running"
        )

    def refusal(self, status: int, content_type: str, body: str) -> IndexRequestFailed:
        """The index explains itself in one line of plain text; a proxy's page is left out."""
        if status == 401:
            cause = "does not accept this token" if self.token else "needs a token"
            return IndexRequestFailed(
                f"the index at {self.root} {cause}. "
                "Set TIERWHEEL_TOKEN to one from `tierwheel token create`"
            )
        if content_type.startswith("text/plain") and body.strip() not in ("", "Not Found"):
            return IndexRequestFailed(
                f"the index answered {status}: {' '.join(body.split())[:1000]}"
            )
        return IndexRequestFailed(
            f"{self.root} answered {status}. Check that it is the root URL of a Tierwheel index"
        )
