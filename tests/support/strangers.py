"""Calls as producers without a dialect write them, and spans that only resemble calls. Each is (name, attributes).

The names follow those producers' conventions, or are made up as an application's own would be. Where a dialect reads
a producer, its shape is kept without that dialect's marker.
"""

import json

ARGUMENTS = '{"id": 7}'
_MESSAGES = json.dumps([{"role": "user", "content": "Tidy up."}])
_RAW = {"model": "m-1", "choices": [{"message": {"role": "assistant", "content": "Done."}}]}
_RAW_RESPONSE = json.dumps(_RAW | {"usage": {"prompt_tokens": 9, "completion_tokens": 3}})

# Each is a call of the tool `wipe`.
TOOLS = {
    "braintrust": ("wipe", {"braintrust.span_attributes": '{"type": "tool"}', "braintrust.input_json": ARGUMENTS}),
    "weave": ("wipe", {"weave.span.kind": "TOOL", "input.value": ARGUMENTS}),
    "opik": ("wipe", {"opik.span.type": "tool", "input": ARGUMENTS, "output": "gone"}),
    "agentops": ("wipe.tool", {"acme.span.kind": "tool", "operation.name": "wipe", "tool.name": "wipe"}),
    "datadog": ("wipe", {"_ml_obs.meta.span.kind": "tool", "_ml_obs.meta.input.value": ARGUMENTS}),
    "sentry": ("execute_tool wipe", {"sentry.op": "gen_ai.execute_tool", "gen_ai.tool.input": ARGUMENTS}),
    "genkit": ("wipe", {"genkit:metadata:subtype": "tool", "genkit:input": ARGUMENTS}),
    "haystack": ("acme.agent.step.tool", {"acme.tool.name": "wipe", "acme.agent.step.tool.input": "{}"}),
    "livekit": ("function_tool", {"acme.function_tool.name": "wipe", "acme.pii.function_tool.arguments": ARGUMENTS}),
    "laminar": ("wipe", {"lmnr.span.type": "TOOL", "lmnr.span.input": ARGUMENTS}),
    "pipecat": ("llm_tool_call", {"tool.function_name": "wipe", "tool.call_id": "c", "tool.arguments": ARGUMENTS}),
    "autogen": ("execute wipe", {"tool_name": "wipe", "tool_args": ARGUMENTS}),
    "logfire": ("Function: {name}", {"logfire.span_type": "span", "function.name": "wipe", "function.args": "{}"}),
    "bedrock": ("action_group", {"trace.type": "ACTION_GROUP", "action_group.function": "wipe"}),
    "mcp": ("mcp.call_tool", {"mcp.tool.name": "wipe"}),
    "camel case": ("step", {"acme.toolName": "wipe", "acme.toolInput": ARGUMENTS}),
    "new operation": ("work", {"gen_ai.operation.name": "use_tool", "acme.tool": "wipe"}),
    "name alone": ("execute_tool wipe", {}),
    "prefix and content": ("tool:wipe", {"input": ARGUMENTS, "output": "gone"}),
}
MODELS = {
    "braintrust": ("reply", {"braintrust.metrics": '{"prompt_tokens": 9, "completion_tokens": 3}'}),
    "genkit": ("acme/m-1", {"genkit:metadata:subtype": "model", "genkit:input": "Hi", "genkit:output": "Done."}),
    "haystack": ("haystack.component.run", {"haystack.component.type": "OpenAIChatGenerator"}),
    "sentry": ("OpenAI request", {"sentry.op": "ai.chat_completions.create.openai", "ai.completion_tokens.used": 3}),
    "n8n": ("node.execute", {"n8n.node.type": "@n8n/n8n-nodes-langchain.lmChatOpenAi"}),
    "logfire": ("Chat Completion with {request_data[model]!r}", {"request_data": "{}"}),
    "own counts": ("ask", {"acme.model": "m-1", "acme.tokens.in": 9, "acme.tokens.out": 3}),
    "camel case": ("ask", {"modelId": "m-1", "usage.inputTokens": 9, "usage.outputTokens": 3}),
    "content alone": ("ask", {"llm.model": "m-1", "llm.prompt": _MESSAGES, "llm.completion": "Done."}),
    "raw response": ("ask", {"app.response": _RAW_RESPONSE}),
    "name and model": ("chat gpt-4o", {"model": "gpt-4o"}),
}
ORDINARY = {
    "route": ("POST /api/tools/call", {"http.request.method": "POST", "url.path": "/api/tools/call"}),
    "provider over http": ("POST /v1/chat/completions", {"http.method": "POST", "http.url": "https://llm.test/v1"}),
    "table": ("SELECT tool_calls", {"db.system": "postgresql", "db.operation.name": "SELECT"}),
    "queue": ("tool-calls publish", {"messaging.system": "kafka", "messaging.operation.type": "send"}),
    "rpc": ("shop.Chat/Send", {"rpc.system": "grpc", "rpc.method": "Send"}),
    "function": ("handle", {"code.function.name": "handle", "faas.name": "api", "input": "x"}),
    "mapper": ("prisma:client:operation", {"model": "User", "method": "findMany"}),
    "product": ("add to cart", {"product.type": "tool", "product.model": "X-200", "item.category": "tool"}),
    "phone": ("open chat", {"device.model.name": "Pixel", "message.type": "chat"}),
    "login": ("refresh", {"auth.token.type": "bearer", "response.tokens": 2}),
    "embedding": ("embed", {"llm.model": "text-embedding-3-small", "llm.usage.prompt_tokens": 9}),
    "speech": ("tts", {"acme.model": "sonic", "input": "Done.", "output": "audio"}),
    "listing": ("tools/list", {"mcp.method.name": "tools/list", "tools": '["wipe"]', "tool.count": 1}),
    "registry": ("register_tool", {"tool.name": "wipe", "tool.parameters": '{"type": "object"}'}),
    "parser": ("parse_tool_calls", {}),
    "policy": ("policy.check", {"tool.name": "wipe", "policy.verdict": "allow"}),
    "copied model": ("auth", {"llm.model": "gpt-4o", "llm.max_output_tokens": 100}),
    "billing": ("record_usage", {"model": "gpt-4o", "input_tokens": 9, "output_tokens": 3}),
    "template": ("render", {"prompt": "Hello {name}", "output": "Hello Ana"}),
}
