// Exports one run with an official exporter (JSON or gRPC), which the OTEL_* variables configure, and prints its ids.
const { context, trace, SpanStatusCode } = require("@opentelemetry/api");
const { OTLPTraceExporter } = require(`@opentelemetry/exporter-trace-otlp-${process.argv[3]}`);
const { BasicTracerProvider, BatchSpanProcessor } = require("@opentelemetry/sdk-trace-base");

const provider = new BasicTracerProvider({ spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter())] });
const tracer = provider.getTracer("js-agent");
const run = tracer.startSpan("run", {
  attributes: { count: 7, ratio: 0.5, flag: false, list: ["a", "b"], cut: "smile \u{1f600}".slice(0, -1) },
});
const ids = JSON.parse(process.argv[2]).map((attributes) => {
  const options = { attributes, links: [{ context: run.spanContext() }] };
  const span = tracer.startSpan("step", options, trace.setSpan(context.active(), run));
  span.end();
  return span.spanContext().spanId;
});
run.addEvent("done").setStatus({ code: SpanStatusCode.OK }).end();
provider.forceFlush().then(() => console.log(JSON.stringify({ ...run.spanContext(), ids })));
