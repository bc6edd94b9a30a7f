"""Errors as a program's client expects them."""

from __future__ import annotations

from dataclasses import replace

from igym.errors import ContextOverflow, LimitReached, ModelUnavailable, RequestRejected
from igym.gateway.http import BadRequest, GatewayRequest, GatewayResponse

_STATUSES = {RequestRejected: 400, LimitReached: 402, ModelUnavailable: 503}
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}
# Claude Code and litellm tell an overflow by these words.
_OVERFLOW = "prompt is too long for this model's maximum context length"


def error_response(request: GatewayRequest, error: Exception | str) -> GatewayResponse:
    """The answer to a request that failed, in its protocol. Only a 429 or 5xx invites a retry."""
    known = (code for kind, code in _STATUSES.items() if isinstance(error, kind))
    status = error.status if isinstance(error, BadRequest) else next(known, 400)
    message, code = str(error), "insufficient_quota" if status == 402 else None
    if isinstance(error, ContextOverflow):
        message, code = f"{_OVERFLOW}. {message}", "context_length_exceeded"
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    fields = {"type": kind, "message": message}
    if request.endpoint.startswith("messages") or "anthropic-version" in request.headers:
        response = GatewayResponse.of({"type": "error", "error": fields}, status)
    else:
        response = GatewayResponse.of({"error": {**fields, "code": code, "param": None}}, status)
    retry = "true" if status == 429 or status >= 500 else "false"
    return replace(response, headers={**response.headers, "x-should-retry": retry})
