// node with_mastra.js generate|stream
import { Mastra } from "@mastra/core";
import { Agent } from "@mastra/core/agent";
import { createTool } from "@mastra/core/tools";
import { Observability } from "@mastra/observability";
import { OtelExporter } from "@mastra/otel-exporter";
import { content, model, request, server, tools } from "./shop.js";

const exporter = new OtelExporter({
  provider: { custom: { endpoint: `${server}/v1/traces`, protocol: "http/protobuf" } },
  resourceAttributes: { "service.version": "v7" },
});
const refunds = new Agent({
  id: "refunds",
  name: "refunds",
  instructions: "Help with refunds.",
  model,
  tools: Object.fromEntries(Object.entries(tools).map(([id, tool]) => [id, createTool({ id, ...tool })])),
});
const mastra = new Mastra({
  agents: { refunds },
  logger: false,
  observability: new Observability({ configs: { otel: { serviceName: "support", exporters: [exporter] } } }),
});

const result = await mastra.getAgent("refunds")[process.argv[2]](request, {
  maxSteps: 9,
  tracingOptions: {
    metadata: { threadId: "conv-1", userId: "u-1", "eval.task.id": "refund" },
    ...(content ? {} : { hideInput: true, hideOutput: true }),
  },
});
console.log(await result.text);
await new Promise((resolve) => setTimeout(resolve, 500));
await mastra.shutdown();
