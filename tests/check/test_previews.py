from otel_gate.check.previews import PreviewMasker
from otel_gate.dialects import read_step
from otel_gate.settings import Settings
from tests.spans import TRACE, chat, span, tool


def test_a_preview_is_masked_by_a_later_step_of_its_conversation_and_by_no_other():
    masker, named = PreviewMasker(Settings()), {"session.id": "s"}
    masker.note(read_step(span(0, chat("So marmalade?") | named)))
    masker.note(read_step(span(1, tool("get_secret", {}, "marmalade") | named, trace_id="c" * 32)))
    assert [masker.mask(trace, "So marmalade?") for trace in (TRACE, "d" * 32)] == ["So [masked]?", "So marmalade?"]
