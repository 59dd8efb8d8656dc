import asyncio

from pydantic_ai import Agent
from tasks import (
    FACTS,
    FOLLOW_UP,
    GREETING,
    MODEL,
    VARIANT,
    WEATHER,
    Person,
    print_results,
    weather,
)

agent = Agent(f"{VARIANT}:{MODEL}", instructions="Be brief.", tools=[weather])


async def main():
    first = await agent.run(GREETING)
    async with agent.run_stream(GREETING) as streamed:
        chunks = [text async for text in streamed.stream_text(delta=True, debounce_by=None)]
    print_results(
        chat=first.output,
        stream=chunks,
        second_turn=(await agent.run(FOLLOW_UP, message_history=first.new_messages())).output,
        tool_loop=(await agent.run(WEATHER)).output,
        structured=(await agent.run(FACTS, output_type=Person)).output,
    )


asyncio.run(main())
