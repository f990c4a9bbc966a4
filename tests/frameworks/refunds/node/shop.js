// What the JavaScript agents share: the scripted model's address, and three tools.
import { createOpenAI } from "@ai-sdk/openai";
import { z } from "zod";

export const server = process.env.SERVER;
export const content = process.env.CONTENT === "true";
export const model = createOpenAI({ baseURL: `${server}/v1`, apiKey: "unused" }).chat("gpt-4o-mini");
export const request = "Refund order A-1001.";

let policyFailures = 1;
export const tools = {
  lookup_order: {
    description: "Look up an order.",
    inputSchema: z.object({ order_id: z.string() }),
    execute: async ({ order_id }) => ({ order_id }),
  },
  get_policy: {
    description: "Get a policy.",
    inputSchema: z.object({ topic: z.string() }),
    execute: async () => {
      if (policyFailures-- > 0) throw new Error("policy service timed out");
      return { window_days: 30 };
    },
  },
  issue_refund: {
    description: "Issue a refund.",
    inputSchema: z.object({ order_id: z.string(), amount: z.number() }),
    execute: async () => ({ status: "ok" }),
  },
};
