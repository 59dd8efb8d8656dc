import asyncio

from agents import Agent, Runner, SQLiteSession, function_tool, set_tracing_disabled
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

set_tracing_disabled(True)
agent = Agent(
    name="Assistant", instructions="Be brief.", model=MODEL, tools=[function_tool(weather)]
)


async def main():
    is_stored = VARIANT == "previous_response_id"
    history_options = (
        {"auto_previous_response_id": True} if is_stored else {"session": SQLiteSession("a")}
    )
    first = await Runner.run(agent, GREETING, **history_options)
    if is_stored:
        history_options = {"previous_response_id": first.last_response_id}
    events = Runner.run_streamed(agent, GREETING).stream_events()
    raw = [event.data async for event in events if event.type == "raw_response_event"]
    print_results(
        chat=first.final_output,
        stream=[event.delta for event in raw if event.type == "response.output_text.delta"],
        second_turn=(await Runner.run(agent, FOLLOW_UP, **history_options)).final_output,
        tool_loop=(await Runner.run(agent, WEATHER, **history_options)).final_output,
        structured=(await Runner.run(agent.clone(output_type=Person), FACTS)).final_output,
    )


asyncio.run(main())
