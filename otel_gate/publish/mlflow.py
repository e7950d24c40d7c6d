"""MLflow: a feedback assessment on the span. Its id is a primary key, so the server refuses a second copy."""

from collections import defaultdict
from collections.abc import Sequence

import mlflow
from mlflow.entities import AssessmentSource, Feedback
from mlflow.exceptions import MlflowException, RestException
from mlflow.tracing.client import TracingClient

from otel_gate.model.errors import SettingsError
from otel_gate.publish.evaluation import evaluation_of, id_of, name_of
from otel_gate.publish.target import DeliveryStatuses, Target, TargetUnavailable, split_removals
from otel_gate.store.deliveries import DeliveryStatus, OutgoingAnswer

_ID = "gate.id"  # in the metadata too, for a server that chooses ids itself


class MLflow(Target):
    name = "mlflow"

    def __init__(self) -> None:
        wanted = "results_to: mlflow needs MLFLOW_TRACKING_URI, its server's http:// or https:// URL"
        # The client takes no address, or one with no scheme, for a store to make in the working folder.
        uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else ""  # type: ignore[no-untyped-call]
        if "://" not in uri and not uri.startswith(("databricks", "arn:")):
            raise SettingsError(wanted)
        try:
            # mlflow.log_feedback() would also flush the host's own traces, and report its use to MLflow's makers.
            self._store = TracingClient().store
        except (MlflowException, ImportError) as error:  # a database needs the whole of MLflow
            raise SettingsError(wanted) from error

    def send(self, answers: Sequence[OutgoingAnswer]) -> DeliveryStatuses:
        by_trace = defaultdict[str, list[OutgoingAnswer]](list)
        for answer in answers:
            by_trace[f"tr-{answer.step.trace_id}"].append(answer)
        try:
            for trace, own in by_trace.items():
                yield from self._send(trace, own)
        except MlflowException as error:
            reached = isinstance(error, RestException) or error.error_code != "INTERNAL_ERROR"
            cause = f"answered {error.error_code}" if reached else "cannot be reached, or is failing"
            raise TargetUnavailable(f"the server at MLFLOW_TRACKING_URI {cause}") from error

    def _send(self, trace: str, answers: list[OutgoingAnswer]) -> DeliveryStatuses:
        try:
            present = self._store.get_trace_info(trace).assessments
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            writes, removals = split_removals(answers)
            yield writes, DeliveryStatus.EARLY
            yield removals, DeliveryStatus.DELIVERED
            return
        for answer in answers:
            # An update can neither change the source nor clear a field, so the old one goes first.
            for old in present:
                if (old.metadata or {}).get(_ID) == id_of(answer):
                    self._store.delete_assessment(trace, old.assessment_id)
            yield [answer], DeliveryStatus.DELIVERED if answer.is_removal else self._create(trace, answer)

    def _create(self, trace: str, answer: OutgoingAnswer) -> DeliveryStatus:
        evaluation = evaluation_of(answer)
        feedback = Feedback(
            name=name_of(answer),
            value=evaluation.outcome,
            source=AssessmentSource("LLM_JUDGE" if evaluation.judge else "HUMAN", evaluation.judge or "otel-gate"),
            trace_id=trace,
            span_id=answer.step.span_id,
            rationale=evaluation.explanation,
            metadata=evaluation.metadata | {_ID: id_of(answer)},
        )
        feedback.assessment_id = id_of(answer)
        try:
            self._store.create_assessment(feedback)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            return DeliveryStatus.REFUSED
        return DeliveryStatus.DELIVERED
