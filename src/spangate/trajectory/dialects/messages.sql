-- Every message format becomes a list of parts. A part's kind is text, call or response.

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
        "arguments": "VARCHAR", "response": "VARCHAR", "result": "VARCHAR"
    }]}]'),
    lambda m: coalesce(list_transform(m.parts, lambda p: part(
        CASE p.type
            WHEN 'text' THEN 'text'
            WHEN 'tool_call' THEN 'call' WHEN 'server_tool_call' THEN 'call'
            WHEN 'tool_call_response' THEN 'response' WHEN 'server_tool_call_response' THEN 'response'
        END,
        m.role, p.id, p.name, coalesce(p.arguments, p.response, p.result, p.content)
    )), said(m.role, m.content))
));
