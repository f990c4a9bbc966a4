"""An agent written by hand around LiteLLM, traced by its `otel` callback."""

import asyncio

from shared import OPTIONS, chat_loop, tracer_provider

provider = tracer_provider()

import litellm  # noqa: E402  It looks for a tracer provider as it starts.

litellm.callbacks = ["otel"]
litellm.turn_off_message_logging = "hidden" in OPTIONS


async def main():
    loop = asyncio.get_running_loop()

    def complete(**request):
        return litellm.completion(**request, user="mia")

    def complete_async(**request):
        return asyncio.run_coroutine_threadsafe(litellm.acompletion(**request, user="mia"), loop).result()

    with provider.get_tracer("app").start_as_current_span("support"):
        await asyncio.to_thread(chat_loop, complete_async if "async" in OPTIONS else complete)
        # The callback runs in the background.
        await asyncio.sleep(2)


asyncio.run(main())
