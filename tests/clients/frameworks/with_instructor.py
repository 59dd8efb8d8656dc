"""instructor has no tool loop of its own: its loop is the retry after a failed validation."""

import instructor
from pydantic import field_validator
from tasks import FACTS, FOLLOW_UP, GREETING, MODEL, VARIANT, Person, print_results

client = instructor.from_provider(f"{VARIANT}/{MODEL}")
attempts = []


class CheckedPerson(Person):
    @field_validator("age")
    @classmethod
    def reject_first_attempt(cls, age):
        attempts.append(age)
        assert len(attempts) > 1, "Check the age again."
        return age


def build_user_message(text):
    return {"role": "user", "content": text}


def request_text(*messages):
    response = client.create(response_model=None, messages=list(messages))
    return (
        response.content[-1].text if VARIANT == "anthropic" else response.choices[0].message.content
    )


first = request_text(build_user_message(GREETING))
*_, streamed = client.create_partial(response_model=Person, messages=[build_user_message(FACTS)])
print_results(
    chat=first,
    stream=streamed,
    second_turn=request_text(
        build_user_message(GREETING),
        {"role": "assistant", "content": first},
        build_user_message(FOLLOW_UP),
    ),
    tool_loop=client.create(
        response_model=CheckedPerson, messages=[build_user_message(FACTS)], max_retries=2
    ),
    structured=client.create(response_model=Person, messages=[build_user_message(FACTS)]),
)
