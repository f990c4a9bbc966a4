import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { detectResources, envDetector } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { z } from "zod";

const provider = new NodeTracerProvider({
  resource: detectResources({ detectors: [envDetector] }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ compression: "gzip" }))],
});
provider.register();

const turns = [
  [["lookup_order", { order_id: "A-1001" }], ["get_policy", { topic: "refunds" }]],
  [["get_policy", { topic: "refunds" }]],
  [["issue_refund", { order_id: "A-1001", amount: 49.5 }]],
];
let ids = 0;
const model = new MockLanguageModelV3({
  doGenerate: async () => {
    await new Promise((resolve) => setTimeout(resolve, 10));
    const calls = (turns.shift() ?? []).map(([toolName, input]) => (
      { type: "tool-call", toolCallId: `call_${ids++}`, toolName, input: JSON.stringify(input) }
    ));
    return {
      content: calls.length ? calls : [{ type: "text", text: "Your refund has been issued." }],
      finishReason: { unified: calls.length ? "tool-calls" : "stop" },
      usage: { inputTokens: { total: 100 }, outputTokens: { total: 20 } },
      warnings: [],
    };
  },
});

let policyFailures = 1;
const using = (execute) => tool({ inputSchema: z.looseObject({}), execute });
await generateText({
  model,
  prompt: "Refund order A-1001.",
  stopWhen: stepCountIs(9),
  experimental_telemetry: { isEnabled: true },
  tools: {
    lookup_order: using(async ({ order_id }) => ({ order_id, email: "mia@example.com" })),
    get_policy: using(async () => {
      if (policyFailures-- > 0) throw new Error("policy service timed out");
      return { window_days: 30 };
    }),
    issue_refund: using(async () => ({ status: "ok" })),
  },
});
await provider.shutdown();
