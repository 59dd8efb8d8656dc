"""The request path from reserve to commit. Start at `GenerationService.generate_response`."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial

from shannon_gateway import errors
from shannon_gateway.backends import (
    FallbackBackend,
    NoReplicaError,
    OverloadedError,
    create_backends,
)
from shannon_gateway.clients import AwsClients
from shannon_gateway.config import GatewayConfig
from shannon_gateway.config.environment import ResourceSettings
from shannon_gateway.conversation import Request
from shannon_gateway.events import Finish, Usage
from shannon_gateway.generation.billing import (
    calculate_outcome,
    calculate_paid_media_seconds,
    calculate_search_cost,
)
from shannon_gateway.generation.client_connection import ClientConnection
from shannon_gateway.generation.context import RequestContext
from shannon_gateway.generation.enrichment import Enricher
from shannon_gateway.generation.event_buffer import EventBuffer
from shannon_gateway.generation.outcome import build_error_result, build_render_error_result
from shannon_gateway.generation.planner import (
    GenerationPlan,
    calculate_reserved_tokens,
    create_plan,
)
from shannon_gateway.generation.result import AttemptLog, FinalOutput, GenerationResult
from shannon_gateway.generation.runner import GenerationRunner
from shannon_gateway.generation.watchdog import Watchdog
from shannon_gateway.ledger import (
    ActiveReservation,
    Ledger,
    Outcome,
    ReservationRequest,
    Settlement,
)
from shannon_gateway.observability import LogRecord


class GenerationService:
    """Generates responses and counts tokens. One instance serves all requests of a process."""

    def __init__(
        self, config: GatewayConfig, settings: ResourceSettings, aws: AwsClients, ledger: Ledger
    ) -> None:
        self._ledger = ledger
        backends = create_backends(config.backends, settings, aws)
        self.models = config.get_published_models(backends)
        self._config = config
        self._enricher = Enricher(config, settings, aws)
        self._backends = {
            (model_id, primary): FallbackBackend(
                [
                    (backends[name], config.backends[name])
                    for name in (primary, *(name for name in model.fallbacks if name != primary))
                    if name in backends
                ],
                config.limits.first_token_seconds,
            )
            for model_id, model in self.models.items()
            for primary in model.primary_backends.values()
        }

    def find_model_id(self, name: str) -> str | None:
        """Return the published model id for the id or alias `name`, or None if there is none."""
        model_id = self._config.model_ids_by_name.get(name.lower())
        return model_id if model_id in self.models else None

    def resolve_model_id(self, request: Request) -> str:
        name = self._config.default_model if request.model is None else request.model
        if (model_id := self.find_model_id(name)) is None:
            raise errors.make_invalid_request_error(f"unknown model: {errors.truncate_text(name)}")
        return model_id

    def check_admission(
        self, partial_request: Request, context: RequestContext, *, is_token_count: bool
    ) -> AbstractContextManager[None]:
        """Return a context that checks the key and limits before stored responses are read.

        `partial_request` is the request without its stored conversation.
        """
        model_id = self.resolve_model_id(partial_request)
        profile = self._config.profiles[self.models[model_id].profile]
        reservation_request = ReservationRequest(
            request_id=context.request_id,
            model=model_id,
            endpoint=context.endpoint,
            max_tokens=calculate_reserved_tokens(partial_request, profile),
            is_token_count=is_token_count,
        )
        return self._ledger.check_admission(
            context.api_key, reservation_request, context.upgrade_url
        )

    def plan_request(self, request: Request, model_id: str, account_id: str) -> GenerationPlan:
        """Return the plan for `request`, after all validation that needs no I/O."""
        plan = create_plan(request, model_id, self._config, account_id)
        self._enricher.validate_plan(plan)
        return plan

    @contextmanager
    def generate_response(
        self,
        plan: GenerationPlan,
        context: RequestContext,
        connection: ClientConnection,
        log: LogRecord,
    ) -> Iterator[GenerationResult]:
        """Reserve, run the model, render the last events, settle, send them, and commit.

        The result is yielded before the commit. Leave the `with` block once the HTTP response has
        ended, so that the client does not wait for that write. A rejected reservation raises; any
        later error is in the result.
        """
        reservation, watchdog = self._reserve_tokens(
            plan, context, connection, is_token_count=False
        )
        try:
            plan = replace(plan, prompt=replace(plan.prompt, priority=reservation.running_count))
            event_buffer = EventBuffer(plan, connection)
            result = self._run_request(plan, reservation, watchdog, event_buffer)
            outcome = self._calculate_outcome(plan, result, reservation)
            try:  # before settling, so that a rendering error is not charged
                final_bytes = self._render_final_events(plan, result, outcome.cost, event_buffer)
            except Exception as error:
                result, final_bytes = build_render_error_result(result, error), b""
                outcome = self._calculate_outcome(plan, result, reservation)
            self._record_unpaid_work(plan, result, outcome, reservation)
            settlement = self._ledger.settle(reservation, outcome)
            _log_generation(log, result, outcome, settlement)
            if final_bytes:
                event_buffer.send_bytes(final_bytes)
            yield _add_charge_notice(plan, result, outcome)
        finally:
            self._commit_reservation(reservation, log)

    @contextmanager
    def count_tokens(
        self,
        plan: GenerationPlan,
        context: RequestContext,
        connection: ClientConnection,
        log: LogRecord,
    ) -> Iterator[GenerationResult]:
        """Count the prompt tokens of `plan`. It is free, but requires a positive balance."""
        plan = replace(plan, stream=False)
        reservation, watchdog = self._reserve_tokens(plan, context, connection, is_token_count=True)
        try:
            result = self._run_request(plan, reservation, watchdog, EventBuffer(plan, connection))
            if result.media_seconds:
                self._ledger.record_media_time(reservation, result.media_seconds)
            _log_attempts(log, result.attempt_log)
            yield result
        finally:
            self._commit_reservation(reservation, log)

    def _reserve_tokens(
        self,
        plan: GenerationPlan,
        context: RequestContext,
        connection: ClientConnection,
        *,
        is_token_count: bool,
    ) -> tuple[ActiveReservation, Watchdog]:
        """Verify the key, apply the rate limit and reserve tokens, in one write if possible."""
        deadlines = context.get_deadlines(self._config.limits, is_streaming=plan.stream)
        reservation = self._ledger.reserve(
            context.api_key,
            _build_reservation_request(plan, context, is_token_count=is_token_count),
            arrived_at=context.received_at,
            start_deadline=deadlines.queue_deadline,
            upgrade_url=context.upgrade_url,
            is_client_disconnected=connection.is_disconnected,
        )
        connection.set_rate_limit(reservation.request_limit, reservation.remaining_requests)
        return reservation, Watchdog(
            deadlines,
            connection.is_disconnected,
            lambda: self._ledger.poll_cancellation(reservation),
            plan.profile.failure_status,
        )

    def _run_request(
        self,
        plan: GenerationPlan,
        reservation: ActiveReservation,
        watchdog: Watchdog,
        event_buffer: EventBuffer,
    ) -> GenerationResult:
        """Generate a response or count tokens, unless a limit on unpaid work rejects `plan`."""
        is_token_count = reservation.request.is_token_count
        try:
            if plan.search_cost and not is_token_count:
                self._ledger.check_search_limit(reservation)
            if plan.has_attachments:
                self._ledger.check_media_limit(reservation)
        except errors.ApiError as error:
            return build_error_result(plan, AttemptLog(), Usage(), error)
        runner = GenerationRunner(
            plan, self._backends[plan.model_id, plan.model.backend], watchdog, event_buffer
        )
        run = runner.count_tokens if is_token_count else runner.generate_response
        return run(self._enricher)

    def _record_unpaid_work(
        self,
        plan: GenerationPlan,
        result: GenerationResult,
        outcome: Outcome,
        reservation: ActiveReservation,
    ) -> None:
        if result.billing == "waived" and calculate_search_cost(plan, result):
            self._ledger.record_waived_search(reservation)
        if result.media_seconds:
            paid_seconds = calculate_paid_media_seconds(self._config, outcome)
            self._ledger.record_media_time(reservation, result.media_seconds - paid_seconds)

    def _commit_reservation(self, reservation: ActiveReservation, log: LogRecord) -> None:
        """Charge the account for the usage record, if any, and release the reservation."""
        log.record_ledger_failure(self._ledger.commit(reservation))
        log.queue_wait_seconds = reservation.waited_seconds
        log.recovered_reservations = reservation.recovered_count

    def _calculate_outcome(
        self, plan: GenerationPlan, result: GenerationResult, reservation: ActiveReservation
    ) -> Outcome:
        request_waiver = partial(self._ledger.request_waiver, reservation)
        return calculate_outcome(self._config, plan, result, request_waiver)

    def _render_final_events(
        self, plan: GenerationPlan, result: GenerationResult, cost: int, event_buffer: EventBuffer
    ) -> bytes:
        """Render the final output of `result`, if any. A stored response is written here."""
        if not (final_output := result.final_output):
            return b""
        finish = self._build_finish_event(plan, final_output, result.usage, cost)
        return event_buffer.render_final_events(
            [*final_output.events, finish], result.usage.prompt_tokens
        )

    def _build_finish_event(
        self, plan: GenerationPlan, final_output: FinalOutput, usage: Usage, cost: int
    ) -> Finish:
        profile, reason, stop_string = plan.profile, final_output.reason, final_output.stop_string
        if self._config.finish_reasons == "reference":
            stop_string = None
            if reason == "length" and (profile.hides_streamed_length or not plan.stream):
                reason = "stop"
        if not profile.shows_usage_details:
            usage = replace(usage, cached_tokens=0, reasoning_tokens=0)
        return Finish(reason, stop_string, usage, profile.shows_usage_details, cost)


def _build_reservation_request(
    plan: GenerationPlan, context: RequestContext, *, is_token_count: bool
) -> ReservationRequest:
    return ReservationRequest(
        request_id=context.request_id,
        model=plan.model_id,
        endpoint=context.endpoint,
        price=plan.model.price,
        max_tokens=0 if is_token_count else plan.reserved_tokens,
        worst_cost=0 if is_token_count else plan.worst_case_cost,
        is_billed_per_call=plan.is_billed_per_call,
        is_token_count=is_token_count,
    )


def _add_charge_notice(
    plan: GenerationPlan, result: GenerationResult, outcome: Outcome
) -> GenerationResult:
    """Return `result`, with its error stating the charge if its waiver was denied."""
    if not (outcome.is_charged and isinstance(result.error, errors.ApiError)):
        return result
    cost = None if plan.is_billed_per_call else outcome.cost
    return replace(result, error=errors.add_charge_notice(result.error, cost))


def _log_generation(
    log: LogRecord, result: GenerationResult, outcome: Outcome, settlement: Settlement
) -> None:
    _log_attempts(log, result.attempt_log)
    failures = result.attempt_log.failures
    for backend, error in failures:
        if backend == failures[0][0]:  # the primary, which a second call tries again
            log.was_shed |= isinstance(error, OverloadedError)
        else:
            log.has_failed_fallback |= not isinstance(error, NoReplicaError)
    log.outcome, log.usage, log.cost = result.status, result.usage, outcome.cost
    log.waived_cost, log.was_waiver_denied = outcome.waived_cost, outcome.is_charged
    log.settlement = settlement.state
    log.record_ledger_failure(settlement.error)


def _log_attempts(log: LogRecord, attempt_log: AttemptLog) -> None:
    log.backend, log.first_token_at = attempt_log.backend, attempt_log.first_token_at
    log.backend_errors = [f"{backend}: {error}" for backend, error in attempt_log.failures]
    log.ended_reasoning = attempt_log.ended_reasoning
    log.was_validation_aborted = attempt_log.was_validation_aborted
