"""An index's URLs, and the token that opens them."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from tierwheel.errors import UsageError
from tierwheel.http.credentials import TOKEN_USER
from tierwheel.http.network import is_web_url
from tierwheel.tiers import BASELINE, TIER_BY_NAME, TIERS, Tier

# People paste the URL that they gave to pip or twine.
_ROUTE_SUFFIX = re.compile(rf"((/(all|{'|'.join(TIER_BY_NAME)}))?/simple|/legacy)?/*$")


@dataclass(frozen=True)
class IndexAccess:
    # Ends with a slash, and never holds credentials.
    root: str
    token: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str, token: str | None = None) -> "IndexAccess":
        """Credentials in the URL are taken out of it, and beat `token`."""
        if not is_web_url(url):
            raise UsageError("the index must be a URL such as https://wheels.example.com")
        parts = urlsplit(url)
        in_url = unquote(parts.password or parts.username or "")
        token = token if in_url in ("", TOKEN_USER) else in_url
        if token and not re.fullmatch(r"[!-~]+", token):
            raise UsageError("the token holds a space or an unusual character. Copy it again")
        host = parts.netloc.rpartition("@")[2]
        return cls(f"{parts.scheme}://{host}{_ROUTE_SUFFIX.sub('', parts.path)}/", token)

    @property
    def plain_url(self) -> str:
        """For any CPU, and so for a lock."""
        return f"{self.root}simple/"

    def view_url(self, tier: Tier) -> str:
        return f"{self.root}{tier}/simple/"

    def tier_at(self, url: str) -> Tier | None:
        """The highest tier that an installer's index URL lists. None for another index's."""
        bare = re.sub(r"://[^/]*@", "://", url).rstrip("/") + "/"
        views = {self.view_url(tier): tier for tier in TIERS}
        views |= {self.plain_url: BASELINE, f"{self.root}all/simple/": TIERS[-1]}
        return views.get(bare)

    @property
    def host(self) -> str:
        return urlsplit(self.root).hostname or ""

    @property
    def logins(self) -> dict[str, str]:
        """For a `Session`, which gives the token to the index alone."""
        return {self.root: f"Bearer {self.token}"} if self.token else {}
