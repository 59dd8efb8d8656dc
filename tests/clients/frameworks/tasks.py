"""The inputs shared by the framework scripts. Each script prints five results as JSON."""

import json
import sys

from pydantic import BaseModel

MODEL, VARIANT = sys.argv[1:]
GREETING = "Hi. My name is Ada."
FOLLOW_UP = "What is my name?"
WEATHER = "What is the weather in Oslo?"
FACTS = "Ada is 36 years old."


class Person(BaseModel):
    name: str
    age: int


def weather(city: str) -> str:
    """Get the weather in a city."""
    return f"Sunny in {city}"


def print_results(**results):
    print(json.dumps(results, default=dict))
