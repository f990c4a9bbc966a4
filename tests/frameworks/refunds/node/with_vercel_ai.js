// node with_vercel_ai.js generate|stream [legacy]
import { LegacyOpenTelemetry, OpenTelemetry } from "@ai-sdk/otel";
import { OTLPTraceExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import { resourceFromAttributes } from "@opentelemetry/resources";
import { BatchSpanProcessor, NodeTracerProvider } from "@opentelemetry/sdk-trace-node";
import { generateText, registerTelemetry, stepCountIs, streamText } from "ai";
import { content, model, request, server, tools } from "./shop.js";

const [mode, legacy] = process.argv.slice(2);
const provider = new NodeTracerProvider({
  resource: resourceFromAttributes({ "service.name": "support", "service.version": "v7" }),
  spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url: `${server}/v1/traces` }))],
});
provider.register();
registerTelemetry(legacy ? new LegacyOpenTelemetry() : new OpenTelemetry({ runtimeContext: true }));

const result = await (mode === "stream" ? streamText : generateText)({
  model,
  tools,
  prompt: request,
  stopWhen: stepCountIs(9),
  runtimeContext: { conversationId: "conv-1", userId: "u-1", "eval.task.id": "refund" },
  telemetry: {
    functionId: "refunds",
    includeRuntimeContext: { conversationId: true, userId: true, "eval.task.id": true },
    ...(content ? {} : { recordInputs: false, recordOutputs: false }),
  },
});
console.log(await result.text);
await new Promise((resolve) => setTimeout(resolve, 200));
await provider.shutdown();
