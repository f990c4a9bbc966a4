-- Every message format becomes a list of parts. A part's kind is text, call, response or thought.
-- The call and the response of a tool that the provider ran have the role `provider`.
--
-- DuckDB pastes a macro's argument at each place that names it, and then binds and evaluates every copy. `nullif` and
-- `array_to_string` are such macros too. So a costly value is named once, as the parameter of a lambda over [value].

CREATE OR REPLACE MACRO non_empty(items) AS list_filter([items], lambda given: len(given) > 0)[1];

-- NULL for text that is no JSON. An error in one row would make `try` start again, and take all the rows one at a time.
CREATE OR REPLACE MACRO valid(text) AS try_cast(text AS JSON);

-- The items of a JSON array.
CREATE OR REPLACE MACRO items(given) AS from_json(given, '["JSON"]');

-- The array, or the object, at the first of several paths that has one. `json_extract` writes no space before a value.
CREATE OR REPLACE MACRO array_at(document, paths) AS
    list_filter(json_extract(document, paths), lambda found: starts_with(found, '['))[1]::VARCHAR;

CREATE OR REPLACE MACRO object_at(document, paths) AS
    list_filter(json_extract(document, paths), lambda found: starts_with(found, '{'))[1]::VARCHAR;

-- The document itself if it is an array, which is then not parsed here.
CREATE OR REPLACE MACRO array_in(document, paths) AS
    CASE WHEN regexp_matches(document, '^\s*\[') THEN document ELSE array_at(document, paths) END;

CREATE OR REPLACE MACRO listed(document, paths) AS items(array_at(document, paths));

-- An array of the one message at the first of several paths that has it.
CREATE OR REPLACE MACRO single(document, paths) AS '[' || object_at(document, paths) || ']';

CREATE OR REPLACE MACRO part(kind, role, id, name, text, failed := NULL) AS {
    kind: kind::VARCHAR, role: role::VARCHAR, id: nullif(id::VARCHAR, ''), name: name::VARCHAR,
    text: text::VARCHAR, failed: failed::BOOLEAN
};

CREATE OR REPLACE MACRO said(role, text) AS
    CASE WHEN text IS NOT NULL THEN [part('text', role, NULL, NULL, text)] END;

-- OpenTelemetry GenAI: [{role, parts}].
CREATE OR REPLACE MACRO genai_parts(messages) AS flatten(list_transform(
    from_json(messages, '[{"role": "VARCHAR", "content": "VARCHAR", "parts": [{
        "type": "VARCHAR", "id": "VARCHAR", "name": "VARCHAR", "content": "VARCHAR",
        "arguments": "VARCHAR", "response": "VARCHAR", "result": "VARCHAR",
        "server_tool_call": "VARCHAR", "server_tool_call_response": "VARCHAR"
    }]}]'),
    lambda m: coalesce(list_transform(m.parts, lambda p: part(
        CASE p.type
            WHEN 'text' THEN 'text'
            WHEN 'tool_call' THEN 'call' WHEN 'server_tool_call' THEN 'call'
            WHEN 'tool_call_response' THEN 'response' WHEN 'server_tool_call_response' THEN 'response'
        END,
        CASE WHEN starts_with(p.type, 'server_') THEN 'provider' ELSE m.role END,
        p.id, p.name,
        coalesce(p.arguments, p.response, p.result, p.content, p.server_tool_call, p.server_tool_call_response)
    )), said(m.role, m.content))
));

CREATE OR REPLACE MACRO first_of(list) AS list_filter(list, lambda item: item IS NOT NULL)[1];

-- The text of a result that came as content blocks, such as [{"text": "..."}]. Anything else is left alone.
CREATE OR REPLACE MACRO unblocked(content) AS list_transform([content], lambda whole: coalesce(
    CASE WHEN regexp_matches(whole, '^\[\s*\{\s*"(type"\s*:\s*"text|text|json)"') THEN list_transform(
        [list_transform(
            from_json(valid(whole), '[{"text": "VARCHAR", "json": "VARCHAR"}]'),
            lambda block: coalesce(block.text, block.json)
        )],
        lambda texts: CASE WHEN list_count(texts) = len(texts) THEN list_aggregate(texts, 'string_agg', chr(10)) END
    )[1] END,
    whole
))[1];

-- What a tool returned, from MCP's result or from content blocks. Anything else is left alone.
CREATE OR REPLACE MACRO tool_content(result) AS CASE
    WHEN json_type(result) = 'ARRAY' THEN unblocked(result)
    WHEN field(result, '$.type') = 'text' AND list_has_all(['type', 'text', 'annotations', 'meta', '_meta'], json_keys(result))
        THEN field(result, '$.text')
    WHEN field(result, '$.content[0].type') = 'text' AND list_has_all(
        ['content', 'isError', 'is_error', 'structuredContent', 'structured_content', 'meta', '_meta'], json_keys(result)
    ) THEN coalesce(
        -- A server puts a value that is no object under "result".
        list_filter(
            json_extract(result, ['$.structuredContent', '$.structured_content']),
            lambda found: json_type(found) = 'OBJECT' AND json_keys(found) <> ['result']
        )[1]::VARCHAR,
        unblocked(field(result, '$.content'))
    )
    ELSE result
END;

-- The text of a Python string literal, given without its quotes.
CREATE OR REPLACE MACRO unescaped(literal) AS array_to_string(list_transform(
    string_split(literal, '\\'),
    lambda piece: replace(replace(replace(piece, '\n', chr(10)), '\t', chr(9)), '\''', '''')
), '\');

-- Content blocks as OpenAI, Anthropic, Bedrock, Gemini and the Vercel AI SDK write them.
CREATE OR REPLACE MACRO read_blocks(blocks, role) AS list_filter(list_transform(
    from_json(blocks, '[{
        "type": "VARCHAR", "text": "VARCHAR", "thought": "BOOLEAN", "id": "VARCHAR", "name": "VARCHAR",
        "input": "VARCHAR", "args": "VARCHAR", "output": "VARCHAR", "result": "VARCHAR", "content": "VARCHAR",
        "toolCallId": "VARCHAR", "toolName": "VARCHAR", "tool_use_id": "VARCHAR", "is_error": "BOOLEAN",
        "toolUse": {"toolUseId": "VARCHAR", "name": "VARCHAR", "input": "VARCHAR"},
        "toolResult": {"toolUseId": "VARCHAR", "status": "VARCHAR", "content": "VARCHAR"},
        "function_call": {"id": "VARCHAR", "name": "VARCHAR", "args": "VARCHAR"},
        "function_response": {"id": "VARCHAR", "name": "VARCHAR", "response": "VARCHAR"},
        "functionCall": {"id": "VARCHAR", "name": "VARCHAR", "args": "VARCHAR"},
        "functionResponse": {"id": "VARCHAR", "name": "VARCHAR", "response": "VARCHAR"},
        "function": {"name": "VARCHAR", "arguments": "VARCHAR"}, "tool.name": "VARCHAR", "tool.args": "VARCHAR",
        "reasoningContent": "VARCHAR"
    }]'),
    lambda b: part(
        CASE
            WHEN coalesce(b.toolUse.name, b.function_call.name, b.functionCall.name, b.function.name, b."tool.name")
                IS NOT NULL OR b.type = 'tool-call' OR ends_with(b.type, 'tool_use') THEN 'call'
            WHEN b.type IS NULL AND b.toolName IS NOT NULL AND coalesce(b.output, b.result) IS NULL THEN 'call'
            WHEN coalesce(b.toolResult.toolUseId, b.function_response.name, b.functionResponse.name) IS NOT NULL
                OR b.type = 'tool-result' OR ends_with(b.type, 'tool_result') THEN 'response'
            WHEN b.thought OR regexp_matches(b.type, 'reasoning|thinking') OR b.reasoningContent IS NOT NULL
                THEN 'thought'
            WHEN b.text IS NOT NULL THEN 'text'
        END,
        CASE WHEN regexp_matches(b.type, '_tool_(use|result)$') THEN 'provider' ELSE role END,
        coalesce(
            b.toolUse.toolUseId, b.toolResult.toolUseId, b.function_call.id, b.function_response.id,
            b.functionCall.id, b.functionResponse.id, b.toolCallId, b.tool_use_id, b.id
        ),
        coalesce(
            b.toolUse.name, b.function_call.name, b.function_response.name, b.functionCall.name,
            b.functionResponse.name, b.function.name, b."tool.name", b.toolName, b.name
        ),
        coalesce(
            b.toolUse.input, b.function_call.args, b.function_response.response, b.functionCall.args,
            b.functionResponse.response, b.function.arguments, b."tool.args", b.input, b.args,
            field(valid(b.output), '$.value'), b.output, b.result, unblocked(coalesce(b.toolResult.content, b.content)), b.text
        ),
        failed := nullif(coalesce(b.is_error, b.toolResult.status = 'error', field(valid(b.output), '$.type') LIKE 'error%'), false)
    )
), lambda p: p.kind IS NOT NULL);

-- Most content has no blocks. DuckDB sets up the body of a lambda only when there is an item for it.
CREATE OR REPLACE MACRO block_parts(content, role) AS list_transform(
    CASE WHEN regexp_matches(content, '^\s*\[') THEN CASE
        WHEN regexp_matches(content, '"(type|text|thought|tool|function|reasoning)|\\u00[4-7]') AND json_valid(content)
        THEN [content]
    END END,
    lambda blocks: read_blocks(blocks, role)
)[1];

-- One chat message: {role, content, tool_calls}, bare or inside LangChain's or a choice's envelope.
CREATE OR REPLACE MACRO chat_message(message, default_role) AS list_transform(
    [from_json(
        coalesce(object_at(message, ['$.kwargs', '$.data', '$.message.kwargs', '$.message']), message),
        '{"role": "VARCHAR", "type": "VARCHAR", "content": "VARCHAR", "parts": "VARCHAR", "message": "VARCHAR",
          "tool_calls": "VARCHAR", "tool_call_id": "VARCHAR", "id": "VARCHAR", "name": "VARCHAR", "status": "VARCHAR"}'
    )],
    lambda m: {
        role: CASE lower(coalesce(m.role, m.type, default_role))
            WHEN 'human' THEN 'user' WHEN 'ai' THEN 'assistant' WHEN 'aimessagechunk' THEN 'assistant'
            WHEN 'model' THEN 'assistant' ELSE lower(coalesce(m.role, m.type, default_role))
        END,
        content: coalesce(
            CASE WHEN regexp_matches(m.content, '^\s*\{') THEN field(valid(m.content), '$.parts') END,
            m.content, m.parts, m.message
        ),
        id: coalesce(m.tool_call_id, m.id),
        name: m.name,
        failed: nullif(m.status = 'error', false),
        calls: coalesce(list_transform(
            from_json(m.tool_calls, '[{"id": "VARCHAR", "name": "VARCHAR", "args": "VARCHAR",
                                       "function": {"name": "VARCHAR", "arguments": "VARCHAR"}}]'),
            lambda c: part('call', 'assistant', c.id, coalesce(c.function.name, c.name), coalesce(c.function.arguments, c.args))
        ), [])
    }
)[1];

CREATE OR REPLACE MACRO message_parts(messages) AS flatten(list_transform(
    list_transform(messages, lambda m: struct_insert(m, blocks := coalesce(block_parts(m.content, m.role), []))),
    lambda m: CASE
        WHEN m.role = 'tool' AND NOT list_contains(list_transform(m.blocks, lambda p: p.kind), 'response')
            THEN [part('response', 'tool', m.id, m.name, unblocked(m.content), failed := m.failed)]
        WHEN len(m.blocks) = 0 THEN list_concat(said(m.role, nullif(m.content, '[]')), m.calls)
        -- LangChain lists a call both as a block and in tool_calls.
        ELSE list_concat(list_filter(m.blocks, lambda p: p.kind <> 'call' OR len(m.calls) = 0), m.calls)
    END
));

CREATE OR REPLACE MACRO chat_parts(messages, default_role) AS
    non_empty(message_parts(list_transform(messages, lambda each_message: chat_message(each_message, default_role))));

-- The items of OpenAI's Responses API. A call that holds its own outcome is one that the provider ran.
CREATE OR REPLACE MACRO item_parts(items) AS flatten(list_transform(
    from_json(items, '[{
        "type": "VARCHAR", "role": "VARCHAR", "id": "VARCHAR", "call_id": "VARCHAR", "name": "VARCHAR",
        "status": "VARCHAR", "arguments": "VARCHAR", "input": "VARCHAR", "action": "VARCHAR", "queries": "JSON",
        "code": "VARCHAR", "content": "VARCHAR", "output": "VARCHAR", "outputs": "VARCHAR", "results": "VARCHAR",
        "error": "VARCHAR"
    }]'),
    lambda i: CASE
        WHEN regexp_matches(i.type, '^(mcp|web_search|file_search|code_interpreter|image_generation)_call$') THEN [
            part('call', 'provider', i.id, coalesce(i.name, i.type[:-6]), coalesce(
                i.arguments, i.action, nullif(json_merge_patch('{}', json_object('queries', i.queries, 'code', i.code))::VARCHAR, '{}')
            )),
            part('response', 'provider', i.id, NULL, coalesce(i.error, i.output, i.outputs, i.results),
                failed := nullif(i.error IS NOT NULL OR i.status = 'failed', false))
        ]
        WHEN ends_with(i.type, '_call') THEN
            [part('call', 'assistant', i.call_id, coalesce(i.name, i.type[:-6]), coalesce(i.arguments, i.input, i.action))]
        WHEN ends_with(i.type, '_call_output') THEN [part('response', 'tool', i.call_id, NULL, i.output)]
        WHEN i.role IS NOT NULL THEN said(i.role, coalesce(
            nullif(array_to_string(field(valid(i.content), '$[*].text'), chr(10)), ''), i.content
        ))
    END
));

-- The chat message with the reply, in a provider's raw response or bare.
CREATE OR REPLACE MACRO reply_message(document) AS '[' || list_filter(
    json_extract(document, [
        '$.choices[0].message', '$.candidates[0].content', '$.output.message', '$.message', '$.content', '$', '$[#-1]'
    ]),
    lambda found: json_extract_string(found, '$.role') IN ('assistant', 'model')
)[1] || ']';

-- Events named gen_ai.ROLE.message or gen_ai.choice, as a JSON array. A log record has a body, a span event attributes.
CREATE OR REPLACE MACRO event_messages(events, pattern) AS to_json(non_empty(list_transform(
    list_filter(events, lambda e: e.name LIKE pattern),
    lambda e: {
        message: coalesce(e.body, e.attributes['gen_ai.event.content'], to_json(e.attributes)::VARCHAR),
        role: replace(string_split(e.name, '.')[2], 'choice', 'assistant')
    }
)));

CREATE OR REPLACE MACRO event_parts(messages) AS non_empty(message_parts(list_transform(
    from_json(messages, '[{"message": "VARCHAR", "role": "VARCHAR"}]'), lambda e: chat_message(e.message, e.role)
)));

-- LangChain's ToolMessage, in whichever envelope a tracer put it. NULL for a tool's bare result.
CREATE OR REPLACE MACRO tool_message(document) AS CASE WHEN contains(document, '"tool_call_id"') THEN list_filter(
    json_extract(valid(document), ['$.output.kwargs', '$.output', '$.data', '$.kwargs', '$']),
    lambda m: json_extract_string(m, '$.type') = 'tool' AND json_exists(m, '$.tool_call_id')
)[1] END;
