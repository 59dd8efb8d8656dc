from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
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

provider = "anthropic" if VARIANT == "messages" else "openai"
options = {"use_previous_response_id": True} if VARIANT == "previous_response_id" else {}
model = init_chat_model(f"{provider}:{MODEL}", **options)

first = model.invoke(GREETING)
agent = create_agent(model, tools=[weather], system_prompt="Be brief.")
extractor = create_agent(model, response_format=Person)
person = model.with_structured_output(Person).invoke(FACTS)
assert model.with_structured_output(Person, method="function_calling").invoke(FACTS) == person
assert extractor.invoke({"messages": [("user", FACTS)]})["structured_response"] == person
print_results(
    chat=first.text,
    stream=[chunk.text for chunk in model.stream(GREETING) if chunk.text],
    second_turn=model.invoke([("user", GREETING), first, ("user", FOLLOW_UP)]).text,
    tool_loop=agent.invoke({"messages": [("user", WEATHER)]})["messages"][-1].text,
    structured=person,
)
