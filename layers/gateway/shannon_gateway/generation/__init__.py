"""Turns a parsed request into response events, independently of the dialect."""

from shannon_gateway.generation.context import RequestContext
from shannon_gateway.generation.planner import GenerationPlan
from shannon_gateway.generation.result import GenerationResult
from shannon_gateway.generation.service import GenerationService

__all__ = ["GenerationPlan", "GenerationResult", "GenerationService", "RequestContext"]
