"""MLflow: a feedback assessment on the span. Its id is a primary key, so the server refuses a second copy."""

from collections import defaultdict
from collections.abc import Sequence

import mlflow
from mlflow.entities import AssessmentSource, Feedback
from mlflow.exceptions import MlflowException, RestException
from mlflow.tracing.client import TracingClient

from otel_gate.model.errors import SettingsError
from otel_gate.publish.evaluation import evaluation_of, id_of, name_of
from otel_gate.publish.target import Fates, Target, Unavailable, split_removals
from otel_gate.store.outbox import Fate, Parcel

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

    def send(self, parcels: Sequence[Parcel]) -> Fates:
        by_trace = defaultdict[str, list[Parcel]](list)
        for parcel in parcels:
            by_trace[f"tr-{parcel.step.trace_id}"].append(parcel)
        try:
            for trace, own in by_trace.items():
                yield from self._send(trace, own)
        except MlflowException as error:
            reached = isinstance(error, RestException) or error.error_code != "INTERNAL_ERROR"
            cause = f"answered {error.error_code}" if reached else "cannot be reached, or is failing"
            raise Unavailable(f"the server at MLFLOW_TRACKING_URI {cause}") from error

    def _send(self, trace: str, parcels: list[Parcel]) -> Fates:
        try:
            present = self._store.get_trace_info(trace).assessments
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            writes, removals = split_removals(parcels)
            yield writes, Fate.EARLY
            yield removals, Fate.DELIVERED
            return
        for parcel in parcels:
            # An update can neither change the source nor clear a field, so the old one goes first.
            for old in present:
                if (old.metadata or {}).get(_ID) == id_of(parcel):
                    self._store.delete_assessment(trace, old.assessment_id)
            yield [parcel], Fate.DELIVERED if parcel.is_removal else self._create(trace, parcel)

    def _create(self, trace: str, parcel: Parcel) -> Fate:
        evaluation = evaluation_of(parcel)
        feedback = Feedback(
            name=name_of(parcel),
            value=evaluation.outcome,
            source=AssessmentSource("LLM_JUDGE" if evaluation.judge else "HUMAN", evaluation.judge or "otel-gate"),
            trace_id=trace,
            span_id=parcel.step.span_id,
            rationale=evaluation.explanation,
            metadata=evaluation.metadata | {_ID: id_of(parcel)},
        )
        feedback.assessment_id = id_of(parcel)
        try:
            self._store.create_assessment(feedback)
        except MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            return Fate.REFUSED
        return Fate.DELIVERED
