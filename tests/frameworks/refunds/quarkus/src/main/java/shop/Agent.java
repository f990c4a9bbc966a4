package shop;

import dev.langchain4j.agent.tool.Tool;
import dev.langchain4j.service.MemoryId;
import dev.langchain4j.service.UserMessage;
import io.quarkiverse.langchain4j.RegisterAiService;
import io.quarkus.runtime.QuarkusApplication;
import io.quarkus.runtime.annotations.QuarkusMain;
import jakarta.enterprise.context.ApplicationScoped;
import jakarta.inject.Inject;
import java.util.Map;

@QuarkusMain
public class Agent implements QuarkusApplication {
    @ApplicationScoped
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

    @ApplicationScoped
    @RegisterAiService(tools = Tools.class)
    public interface Support {
        String chat(@MemoryId String conversation, @UserMessage String request);
    }

    @Inject Support support;

    @Override
    public int run(String... arguments) throws InterruptedException {
        System.out.println(support.chat("conv-1", "Refund order A-1001."));
        // Quarkus can stop its HTTP client before the last batch of spans has left.
        Thread.sleep(7000);
        return 0;
    }
}
