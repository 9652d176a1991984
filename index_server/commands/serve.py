"""tierwheel serve"""

import argparse
import re

from index_server.access.tokens import Tokens
from index_server.commands.values import add_store_argument, store_location
from index_server.errors import Damaged, Unavailable
from index_server.names import parse_patterns
from index_server.options import Options
from index_server.serving import listen, serve
from index_server.storage.interface import Store
from index_server.storage.opening import first_token_command, open_store
from index_server.upstream.remote import Remote
from tierwheel.console import CommandParser, progress, warn
from tierwheel.errors import UsageError
from tierwheel.http.network import is_web_url
from tierwheel.quantities import parse_duration, parse_size
from tierwheel.settings import setting, switch


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    options = _options(args)
    host, port = address_of(args.host, args.port)
    workers = _parse_count("--workers", setting("workers", args.workers) or "1", range(1, 257))
    location = store_location(args)

    with listen(host, port) as listener:
        _advise(open_store(location, create=True), options)
        address = f"[{host}]" if ":" in host else host
        print(f"http://{address}:{listener.getsockname()[1]}{options.prefix}/", flush=True)
        serve(listener, location, options, workers)
    return 0


def address_of(host: str | None = None, port: str | None = None) -> tuple[str, int]:
    number = _parse_count("--port", setting("port", port) or "8080", range(65536))
    return (setting("host", host) or "127.0.0.1").strip("[]"), number


def _parser() -> CommandParser:
    parser = CommandParser(
        "tierwheel serve",
        "Run the index, and print its URL. Each option is also a variable, such as TIERWHEEL_PORT.",
        "tierwheel serve --store s3://wheels/index --upstream pypi --reserve 'acme-*'",
    )
    add_store_argument(parser)
    add = parser.add_argument
    add("--host", help="the address to listen on (default: 127.0.0.1)")
    add("--port", metavar="N", help="default: 8080; 0 takes a free one")
    add("--workers", metavar="N", help="processes, best one for each core (default: 1)")
    add("--prefix", metavar="PATH", help="a path that a proxy leaves in front of every route")
    add("--anonymous-read", action="store_true", help="let anyone read, with no token")
    add("--allow-unaudited", action="store_true", help="take a tier that has no passing audit")
    add("--require-audit", action="store_true", help="refuse x86-64 wheels that have no tier")
    add("--max-file-size", metavar="SIZE", help="default: 4GiB")
    add("--upstream", metavar="URL", help="a simple index, or `pypi`, for all other projects")
    add("--upstream-ttl", metavar="TIME", help="how long its pages are trusted (default: 5m)")
    add(
        "--upstream-403-means-absent",
        action="store_true",
        help="for an upstream that answers 403 for a project that it lacks, as PyTorch's does",
    )
    add("--cooldown", metavar="TIME", help="hold upstream's files back until they are this old")
    add("--reserve", metavar="PATTERN", action="append", help="names never taken from upstream")
    add("--cache-size", metavar="SIZE", help="disk for copies of S3 files (default: 2GiB)")
    add("--redirect-downloads", action="store_true", help="send clients to presigned S3 URLs")
    add("--s3-public-url", metavar="URL", help="S3's address in those URLs (default: our own)")
    add("--no-access-log", action="store_true", help="do not log each request")
    return parser


def _options(args: argparse.Namespace) -> Options:
    def value(name: str, default: str = "") -> str:
        return setting(name, getattr(args, name.replace("-", "_"))) or default

    def is_on(name: str) -> bool:
        return switch(name, getattr(args, name.replace("-", "_")))

    if not re.fullmatch(r"[\w./~-]*", prefix := value("prefix").strip("/"), re.ASCII):
        raise UsageError(f"--prefix is a path such as /wheels, not {prefix!r}")
    if upstream := value("upstream"):
        Remote(upstream)  # A mistake is told here, and not by each worker.
    if (public_url := value("s3-public-url")) and not is_web_url(public_url):
        raise UsageError("--s3-public-url is a URL such as https://s3.example.com")
    return Options(
        s3_public_url=public_url or None,
        anonymous_read=is_on("anonymous-read"),
        allow_unaudited=is_on("allow-unaudited"),
        require_audit=is_on("require-audit"),
        redirect_downloads=is_on("redirect-downloads"),
        max_file_size=parse_size("--max-file-size", value("max-file-size", "4GiB")),
        cache_size=parse_size("--cache-size", value("cache-size", "2GiB")),
        upstream=upstream or None,
        upstream_ttl=parse_duration("--upstream-ttl", value("upstream-ttl", "5m")).total_seconds(),
        upstream_403_means_absent=is_on("upstream-403-means-absent"),
        cooldown=parse_duration("--cooldown", value("cooldown", "0")),
        reserved=parse_patterns(args.reserve or [setting("reserve") or ""]),
        prefix=f"/{prefix}" if prefix else "",
        access_log=not is_on("no-access-log"),
    )


def _parse_count(flag: str, typed: str, allowed: range) -> int:
    if not re.fullmatch(r"\d{1,9}", typed) or int(typed) not in allowed:
        raise UsageError(f"{flag} is a number from {allowed[0]} to {allowed[-1]}, not {typed!r}")
    return int(typed)


def _advise(store: Store, options: Options) -> None:
    if options.redirect_downloads and not store.signed_url("any", "any", options.s3_public_url):
        raise UsageError("--redirect-downloads needs a store in S3. Leave it out for a folder")
    if options.cooldown and not options.upstream:
        warn("--cooldown holds back upstream's files alone, and there is no --upstream")
    progress(f"serving the store at {store}")
    try:
        store.check_writable()
    except Unavailable as error:
        warn(f"uploads will be refused: {error}")
    try:
        if not any(token.state == "active" for token in Tokens(store).all()):
            progress(f"This store has no token yet. Make one with:\n  {first_token_command(store)}")
    except Damaged as error:
        warn(f"every token will be refused: {error}")
