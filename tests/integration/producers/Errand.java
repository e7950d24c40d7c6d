// The errand through Spring AI, traced by Micrometer's bridge to OpenTelemetry as Spring Boot sets it up.
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.tracing.handler.DefaultTracingObservationHandler;
import io.micrometer.tracing.otel.bridge.OtelCurrentTraceContext;
import io.micrometer.tracing.otel.bridge.OtelTracer;
import io.opentelemetry.exporter.otlp.http.trace.OtlpHttpSpanExporter;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.export.BatchSpanProcessor;
import java.util.Map;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.model.tool.ToolCallingManager;
import org.springframework.ai.openai.OpenAiChatModel;
import org.springframework.ai.openai.OpenAiChatOptions;
import org.springframework.ai.openai.api.OpenAiApi;
import org.springframework.ai.tool.function.FunctionToolCallback;
import org.springframework.ai.tool.observation.ToolCallingContentObservationFilter;

public class Errand {
    public record Parcel(String code) {}

    public static void main(String[] arguments) {
        var url = System.getenv("STAGE_URL");
        var exporter = OtlpHttpSpanExporter.builder().setEndpoint(url + "/spans").build();
        try (var provider = SdkTracerProvider.builder().addSpanProcessor(BatchSpanProcessor.builder(exporter).build()).build()) {
            var tracer = new OtelTracer(provider.get("org.springframework.boot"), new OtelCurrentTraceContext(), event -> {});
            var registry = ObservationRegistry.create();
            registry.observationConfig()
                .observationHandler(new DefaultTracingObservationHandler(tracer))
                .observationFilter(new ToolCallingContentObservationFilter());
            var model = OpenAiChatModel.builder()
                .openAiApi(OpenAiApi.builder().baseUrl(url).apiKey("test").build())
                .defaultOptions(OpenAiChatOptions.builder().model("gpt-4o-mini").build())
                .toolCallingManager(ToolCallingManager.builder().observationRegistry(registry).build())
                .observationRegistry(registry)
                .build();
            var tool = FunctionToolCallback.builder("get_parcel", (Parcel parcel) -> Map.of("code", parcel.code(), "depot", "Leeds"))
                .description("Look up a parcel.")
                .inputType(Parcel.class)
                .build();
            ChatClient.create(model, registry).prompt("Where is parcel PX-204?").toolCallbacks(tool).call().content();
        }
        System.exit(0);
    }
}
