// The errand through the AI SDK or Genkit: node errands.cjs PRODUCER SCENARIO
const { NodeTracerProvider, SimpleSpanProcessor } = require("@opentelemetry/sdk-trace-node");
const { OTLPTraceExporter } = require("@opentelemetry/exporter-trace-otlp-proto");

const url = process.env.STAGE_URL;
const [system, prompt, description] = ["You track parcels.", "Where is parcel PX-204?", "Look up a parcel."];
const getParcel = async ({ code }) => ({ code, depot: "Leeds" });
const processor = new SimpleSpanProcessor(new OTLPTraceExporter({ url: `${url}/spans` }));

const producers = {
  async ai_sdk_5(scenario) {
    new NodeTracerProvider({ spanProcessors: [processor] }).register();
    const { generateText, stepCountIs } = require("ai");
    const { z } = require("zod");
    const options = { baseURL: `${url}/v1`, apiKey: "test" };
    const model = {
      openai: require("@ai-sdk/openai").createOpenAI(options).chat("gpt-4o-mini"),
      anthropic: require("@ai-sdk/anthropic").createAnthropic(options)("claude-sonnet-4-5"),
      gemini: require("@ai-sdk/google").createGoogleGenerativeAI(options)("gemini-2.5-flash"),
    }[scenario];
    const tools = { get_parcel: { description, inputSchema: z.object({ code: z.string() }), execute: getParcel } };
    await generateText({ model, system, prompt, tools, stopWhen: stepCountIs(3), experimental_telemetry: { isEnabled: true } });
  },

  async genkit_js(scenario) {
    const { genkit, z } = require("genkit");
    await require("genkit/tracing").enableTelemetry({ spanProcessors: [processor], autoDetectResources: false });
    const [plugin, model] = {
      openai: [require("@genkit-ai/compat-oai/openai").openAI(), "openai/gpt-4o-mini"],
      gemini: [require("@genkit-ai/google-genai").googleAI({ baseUrl: url }), "googleai/gemini-2.5-flash"],
    }[scenario];
    const ai = genkit({ plugins: [plugin] });
    const tool = ai.defineTool({ name: "get_parcel", description, inputSchema: z.object({ code: z.string() }) }, getParcel);
    await ai.generate({ model, system, prompt, tools: [tool] });
  },
};
producers[process.argv[2]](process.argv[3]).then(() => processor.shutdown());
