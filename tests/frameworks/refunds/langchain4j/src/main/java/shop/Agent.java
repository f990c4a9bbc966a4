package shop;

import com.arize.instrumentation.TraceConfig;
import com.arize.instrumentation.langchain4j.LangChain4jInstrumentor;
import dev.langchain4j.agent.tool.Tool;
import dev.langchain4j.model.openai.OpenAiChatModel;
import dev.langchain4j.observation.listener.ObservationChatModelListener;
import dev.langchain4j.service.AiServices;
import io.micrometer.core.instrument.simple.SimpleMeterRegistry;
import io.micrometer.observation.ObservationRegistry;
import io.micrometer.tracing.handler.DefaultTracingObservationHandler;
import io.micrometer.tracing.otel.bridge.OtelCurrentTraceContext;
import io.micrometer.tracing.otel.bridge.OtelTracer;
import io.opentelemetry.exporter.otlp.http.trace.OtlpHttpSpanExporter;
import io.opentelemetry.sdk.resources.Resource;
import io.opentelemetry.sdk.trace.SdkTracerProvider;
import io.opentelemetry.sdk.trace.export.BatchSpanProcessor;
import java.util.List;
import java.util.Map;

/** Takes the tracer's name: `openinference`, `model-listener` (OpenInference without tool spans) or `observation`. */
public class Agent {
    public static class Tools {
        private int policyFailures = 1;

        @Tool(name = "lookup_order", value = "Look up an order.")
        public Map<String, Object> lookupOrder(String order_id) {
            return Map.of("order_id", order_id);
        }

        @Tool(name = "get_policy", value = "Get a policy.")
        public Map<String, Object> getPolicy(String topic) {
            if (policyFailures-- > 0) throw new IllegalStateException("policy service timed out");
            return Map.of("window_days", 30);
        }

        @Tool(name = "issue_refund", value = "Issue a refund.")
        public Map<String, Object> issueRefund(String order_id, double amount) {
            return Map.of("status", "ok");
        }
    }

    public interface Support {
        String chat(String request);
    }

    public static void main(String[] arguments) {
        String server = System.getenv("SERVER");
        var exporter = OtlpHttpSpanExporter.builder().setEndpoint(server + "/v1/traces").build();
        var provider = SdkTracerProvider.builder()
                .setResource(Resource.builder().put("service.name", "support").put("service.version", "v7").build())
                .addSpanProcessor(BatchSpanProcessor.builder(exporter).build())
                .build();
        var model = OpenAiChatModel.builder().baseUrl(server + "/v1").apiKey("unused").modelName("gpt-4o-mini");
        var service = AiServices.builder(Support.class).tools(new Tools());

        boolean hide = !Boolean.parseBoolean(System.getenv("CONTENT"));
        var config = TraceConfig.builder()
                .hideInputs(hide).hideOutputs(hide).hideInputMessages(hide).hideOutputMessages(hide).build();
        var openInference = LangChain4jInstrumentor.instrument(provider, config);
        switch (arguments[0]) {
            case "openinference" -> service.registerListeners(openInference.createAiServiceListeners());
            case "model-listener" -> model.listeners(List.of(openInference.createModelListener()));
            default -> {
                var tracer = new OtelTracer(provider.get("shop"), new OtelCurrentTraceContext(), event -> {});
                var registry = ObservationRegistry.create();
                registry.observationConfig().observationHandler(new DefaultTracingObservationHandler(tracer));
                model.listeners(List.of(new ObservationChatModelListener(registry, new SimpleMeterRegistry())));
            }
        }

        // A web framework would open this span. Without one, each call of a model listener is a trace of its own.
        var request = provider.get("shop").spanBuilder("POST /chat").startSpan();
        try (var scope = request.makeCurrent()) {
            System.out.println(service.chatModel(model.build()).build().chat("Refund order A-1001."));
        }
        request.end();
        provider.close();
        System.exit(0);
    }
}
