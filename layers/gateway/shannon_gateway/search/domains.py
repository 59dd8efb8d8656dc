"""Applies a search tool's allowed and blocked domains to both the query and the results."""

import re
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from shannon_gateway import errors
from shannon_gateway.conversation import SearchTool
from shannon_gateway.search.query import MAX_CHARACTERS, MAX_WORDS, truncate_query

MAX_DOMAINS = 1000
_ENTRY = re.compile(
    r"(?:https?://)?(?:\*?\.)?(?P<host>[\w.-]{1,253})(?::\d+)?(?P<path>/\S{0,500})?"
)


class DomainFilter:
    """A URL filter. An entry matches its subdomains and, if it has a path, only URLs under it."""

    def __init__(self, tool: SearchTool) -> None:
        domain_count = len(tool.allowed_domains) + len(tool.blocked_domains)
        if domain_count > MAX_DOMAINS:
            raise errors.make_invalid_request_error(
                f"allowed_domains and blocked_domains have {domain_count:,} entries; "
                f"the limit is {MAX_DOMAINS:,}"
            )
        self._allowed = [_parse_entry(entry) for entry in tool.allowed_domains]
        self._blocked = [_parse_entry(entry) for entry in tool.blocked_domains]
        self.has_rules = bool(self._allowed or self._blocked)
        self.allowed_hosts = list(dict.fromkeys(host for host, _ in self._allowed))
        # An entry with a path blocks only part of its host.
        self.blocked_hosts = list(dict.fromkeys(host for host, path in self._blocked if not path))

    def add_site_operators(self, query: str) -> str:
        """Append `site:` operators to `query`, unless they exceed half of its length limit."""
        sites = " OR ".join(f"site:{host}" for host in self.allowed_hosts)
        word_count = len(sites.split())
        if not sites or len(sites) > MAX_CHARACTERS // 2 or word_count > MAX_WORDS // 2:
            return query
        truncated = truncate_query(query, MAX_CHARACTERS - len(sites) - 1, MAX_WORDS - word_count)
        return f"{truncated} {sites}"

    def is_url_allowed(self, url: str) -> bool:
        if not self.has_rules:
            return True
        try:
            url_parts = urlsplit(url.replace("\\", "/"))  # browsers treat a backslash as a slash
            host = _encode_host(url_parts.hostname or "")
        except ValueError:
            return False

        def matches_any_entry(entries: list[tuple[str, str]]) -> bool:
            return any(
                f".{host}".endswith(f".{domain}") and fnmatchcase(f"{url_parts.path}/", f"{path}/*")
                for domain, path in entries
            )

        return not matches_any_entry(self._blocked) and (
            not self._allowed or matches_any_entry(self._allowed)
        )


def _parse_entry(entry: str) -> tuple[str, str]:
    try:
        if match := _ENTRY.fullmatch(entry.strip()):
            return _encode_host(match["host"]), (match["path"] or "").rstrip("/")
    except ValueError:
        pass
    raise errors.make_invalid_request_error(
        f"The search tool lists '{errors.truncate_text(entry)}', "
        "which is not a domain like example.com"
    )


def _encode_host(host: str) -> str:
    return host.rstrip(".").lower().encode("idna").decode()
