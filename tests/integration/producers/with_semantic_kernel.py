import asyncio
import os

import errands

os.environ["SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"] = "true"


async def main():
    from openai import AsyncOpenAI
    from semantic_kernel.agents import ChatCompletionAgent
    from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
    from semantic_kernel.functions import kernel_function

    class Parcels:
        get_parcel = staticmethod(kernel_function(errands.get_parcel))

    service = OpenAIChatCompletion(ai_model_id="gpt-4o-mini", async_client=AsyncOpenAI())
    agent = ChatCompletionAgent(service=service, name="tracker", instructions=errands.INSTRUCTIONS, plugins=[Parcels()])
    await agent.get_response(errands.TASK)


errands.gated_provider()
asyncio.run(main())
