// Plays the errand through the official instrumentation, which the OTEL_* variables configure.
const { trace } = require("@opentelemetry/api");
const { OpenAIInstrumentation } = require("@opentelemetry/instrumentation-openai");
const { NodeSDK } = require("@opentelemetry/sdk-node");

const sdk = new NodeSDK({ instrumentations: [new OpenAIInstrumentation()] });
sdk.start();
const client = new (require("openai").OpenAI)();

trace.getTracer("agent").startActiveSpan("request", async (request) => {
  const messages = [
    { role: "system", content: "Be exact." },
    { role: "user", content: "Refund order 7." },
  ];
  for (let left = Number(process.argv[3]); left > 0; left--) {
    const reply = (await client.chat.completions.create({ model: "gpt-4o-mini", messages })).choices[0].message;
    messages.push(reply);
    for (const call of reply.tool_calls ?? []) {
      messages.push({ role: "tool", tool_call_id: call.id, content: `${call.function.name} worked` });
    }
    if (!reply.tool_calls) messages.push({ role: "user", content: "Go on." });
  }
  request.end();
  await sdk.shutdown();
});
