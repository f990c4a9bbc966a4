-- The token counts in a raw response of OpenAI, Anthropic, Bedrock, Gemini or Ollama, bare or in a framework's envelope.
WITH found AS (
    SELECT row, lower(replace(coalesce(
        object_at(raw_response, [
            '$.usage', '$.usage_metadata', '$.usageMetadata', '$.token_usage', '$.response_usage', '$.raw.usage',
            '$.raw.usage_metadata', '$.response.usage', '$.llm_output.token_usage', '$.llm_output.usage',
            '$.llmOutput.tokenUsage', '$.generations[0][0].message.kwargs.usage_metadata'
        ]),
        CASE WHEN json_exists(raw_response, '$.eval_count') THEN raw_response END
    ), '_', '')) AS usage
    FROM input
    WHERE json_valid(raw_response)
),
-- The keys are now in lower case and without underscores, so one spelling serves snake case and camel case.
counts AS (
    SELECT
        row,
        number_at(usage, ['$.prompttokens', '$.prompttokencount', '$.promptevalcount']) AS prompt_tokens,
        number_at(usage, ['$.inputtokens']) AS input_tokens,
        number_at(usage, ['$.cachereadinputtokens']) AS read_beside_input,
        number_at(usage, ['$.cachecreationinputtokens', '$.cachewriteinputtokens']) AS written_beside_input,
        number_at(usage, [
            '$.prompttokensdetails.cachedtokens', '$.inputtokensdetails.cachedtokens', '$.cachedcontenttokencount',
            '$.inputtokendetails.cacheread', '$.cachedprompttokens'
        ]) AS read_within_input,
        number_at(usage, ['$.inputtokendetails.cachecreation']) AS written_within_input,
        number_at(usage, ['$.completiontokens', '$.outputtokens', '$.candidatestokencount', '$.evalcount']) AS output_tokens,
        number_at(usage, [
            '$.completiontokensdetails.reasoningtokens', '$.outputtokensdetails.reasoningtokens',
            '$.thoughtstokencount', '$.outputtokendetails.reasoning'
        ]) AS reasoning_tokens,
        number_at(usage, ['$.totaltokens', '$.totaltokencount']) AS total_tokens
    FROM found
    WHERE json_valid(usage)
)
SELECT
    row,
    coalesce(prompt_tokens, input_tokens + coalesce(read_beside_input, 0) + coalesce(written_beside_input, 0))
        AS input_tokens,
    coalesce(read_within_input, read_beside_input) AS cached_tokens,
    coalesce(written_within_input, written_beside_input) AS cache_write_tokens,
    output_tokens, reasoning_tokens, total_tokens
FROM counts
