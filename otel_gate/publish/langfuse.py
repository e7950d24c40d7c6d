"""Langfuse: a score on the observation. It may arrive before its span.

`Langfuse.create_score()` only queues a score in memory and reports no failure, so this uses the client's `api` part.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from langfuse.api import CreateScoreRequest, LangfuseAPI, NotFoundError, ScoreDataType
from langfuse.api.core.api_error import ApiError

from otel_gate.model.errors import SettingsError
from otel_gate.publish.evaluation import evaluation_of, id_of, name_of
from otel_gate.publish.target import TIMEOUT_SECONDS, DeliveryStatuses, Target, TargetUnavailable, split_removals
from otel_gate.store.deliveries import DeliveryStatus, OutgoingAnswer

DEFAULT_URL = "https://cloud.langfuse.com"  # as in Langfuse's own SDK
_ENVIRONMENT = re.compile("(?!langfuse)[a-z0-9_-]+")


class Langfuse(Target):
    name = "langfuse"

    def __init__(self) -> None:
        public, secret = _variable("PUBLIC_KEY"), _variable("SECRET_KEY")
        if not (public and secret):
            raise SettingsError("results_to: langfuse needs LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY")
        url = _variable("BASE_URL") or _variable("HOST") or DEFAULT_URL
        if not url.startswith(("http://", "https://")):
            raise SettingsError("results_to: LANGFUSE_BASE_URL must start with http:// or https://")
        self._where = httpx.URL(url).netloc.decode()
        self._environment = _variable("TRACING_ENVIRONMENT") or "default"
        if not _ENVIRONMENT.fullmatch(self._environment):  # every score would be rejected
            raise SettingsError(
                "results_to: LANGFUSE_TRACING_ENVIRONMENT takes a-z, 0-9, - and _, and cannot start with langfuse"
            )
        self._http = httpx.Client(timeout=TIMEOUT_SECONDS)
        api = LangfuseAPI(base_url=url.rstrip("/"), username=public, password=secret, httpx_client=self._http)
        self._scores = api.scores

    def send(self, answers: Sequence[OutgoingAnswer]) -> DeliveryStatuses:
        writes, removals = split_removals(answers)
        try:
            if writes:
                response = self._scores.create(request=[self._score(answer) for answer in writes])
                # A 207 says how many it rejected but not which, and must not be retried. So only the count is right.
                rejected = getattr(response, "rejected", 0)
                yield writes[rejected:], DeliveryStatus.DELIVERED
                yield writes[:rejected], DeliveryStatus.REFUSED
            for answer in removals:
                with suppress(NotFoundError):
                    self._scores.delete(id_of(answer))
                yield [answer], DeliveryStatus.DELIVERED
        except ApiError as error:
            raise TargetUnavailable(f"{self._where} answered {error.status_code}") from error
        except httpx.HTTPError as error:
            raise TargetUnavailable(f"{self._where} cannot be reached ({type(error).__name__})") from error

    def close(self) -> None:
        self._http.close()

    def _score(self, answer: OutgoingAnswer) -> CreateScoreRequest:
        step, evaluation = answer.step, evaluation_of(answer)
        return CreateScoreRequest(
            # A score replaces another only if both its id and its timestamp are the same.
            id=id_of(answer),
            timestamp=datetime.fromtimestamp(step.happened, UTC),
            trace_id=step.trace_id,
            observation_id=step.span_id,
            name=name_of(answer),
            data_type=ScoreDataType("CATEGORICAL"),
            value=evaluation.outcome,
            comment=evaluation.explanation or "",  # left out, it would keep the last version's
            metadata=evaluation.metadata,
            environment=self._environment,
        )


def _variable(name: str) -> str:
    return os.environ.get(f"LANGFUSE_{name}", "").strip()
