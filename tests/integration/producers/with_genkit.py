import asyncio

import errands
from genkit import Genkit
from genkit_openai import OpenAI
from pydantic import BaseModel

errands.gated_provider()
ai = Genkit(plugins=[OpenAI()], model="openai/gpt-4o-mini")


class Parcel(BaseModel):
    code: str


@ai.tool()
async def get_parcel(parcel: Parcel) -> dict:
    """Look up a parcel."""
    return errands.get_parcel(parcel.code)


@ai.flow()
async def errand(task: str) -> str:
    return (await ai.generate(system=errands.INSTRUCTIONS, prompt=task, tools=["get_parcel"])).text


asyncio.run(errand(errands.TASK))
