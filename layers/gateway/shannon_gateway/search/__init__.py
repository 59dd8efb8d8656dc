"""Web search: query construction, providers, result formatting and citation extraction."""

from shannon_gateway.search.citations import find_citations
from shannon_gateway.search.domains import DomainFilter
from shannon_gateway.search.query import build_search_query
from shannon_gateway.search.results import (
    MAX_RESULTS_BYTES,
    MAX_RESULTS_TOKENS,
    append_search_results,
)

__all__ = [
    "MAX_RESULTS_BYTES",
    "MAX_RESULTS_TOKENS",
    "DomainFilter",
    "append_search_results",
    "build_search_query",
    "find_citations",
]
