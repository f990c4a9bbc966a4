package shop;

import io.micrometer.common.KeyValue;
import io.micrometer.observation.ObservationFilter;
import java.util.Map;
import org.springframework.ai.chat.client.ChatClient;
import org.springframework.ai.chat.client.advisor.MessageChatMemoryAdvisor;
import org.springframework.ai.chat.memory.ChatMemory;
import org.springframework.ai.chat.observation.ChatModelObservationContext;
import org.springframework.ai.tool.annotation.Tool;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.annotation.Bean;

@SpringBootApplication
public class Agent {
    public static class Tools {
        private int policyFailures = 1;

        @Tool(name = "lookup_order", description = "Look up an order.")
        public String lookupOrder(String order_id) {
            return "Order " + order_id + " is paid.";
        }

        @Tool(name = "get_policy", description = "Get a policy.")
        public Map<String, Object> getPolicy(String topic) {
            if (policyFailures-- > 0) throw new IllegalStateException("policy service timed out");
            return Map.of("window_days", 30);
        }

        @Tool(name = "issue_refund", description = "Issue a refund.")
        public Map<String, Object> issueRefund(String order_id, double amount) {
            return Map.of("status", "ok");
        }
    }

    /** Spring AI only logs prompts and answers. This filter puts them on the model call's span. */
    @Bean
    @ConditionalOnProperty("content")
    ObservationFilter content() {
        return context -> {
            if (context instanceof ChatModelObservationContext chat && chat.getResponse() != null
                    && chat.getResponse().getResult() != null) {
                chat.addHighCardinalityKeyValue(KeyValue.of("gen_ai.prompt", chat.getRequest().getContents()));
                String text = chat.getResponse().getResult().getOutput().getText();
                if (text != null) chat.addHighCardinalityKeyValue(KeyValue.of("gen_ai.completion", text));
            }
            return context;
        };
    }

    public static void main(String[] arguments) throws InterruptedException {
        try (var application = SpringApplication.run(Agent.class, arguments)) {
            var memory = MessageChatMemoryAdvisor.builder(application.getBean(ChatMemory.class)).build();
            var request = application.getBean(ChatClient.Builder.class).build()
                    .prompt("Refund order A-1001.")
                    .advisors(advisors -> advisors.advisors(memory).param(ChatMemory.CONVERSATION_ID, "conv-1"))
                    .tools(new Tools());
            boolean streams = application.getEnvironment().containsProperty("stream");
            System.out.println(streams ? request.stream().content().collectList().block() : request.call().content());
            // A stream's spans end after its last chunk.
            Thread.sleep(1000);
        }
        System.exit(0);
    }
}
