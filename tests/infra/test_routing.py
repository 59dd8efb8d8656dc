"""SageMaker's routing inputs: the body's prefix and the prefix id.

Replica selection is not tested.
"""

from dataclasses import replace

import pytest

from benchmarks.dialects import DIALECTS
from benchmarks.history import History, build_coding_session, build_greeting

each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=lambda dialect: dialect.name)


@pytest.fixture
def get_routing_key(full_template, faults):
    """A function that sends a turn, and returns the (body prefix, id) that SageMaker routes by."""
    configs = full_template.find_resources("SageMaker::EndpointConfig").values()
    routings = [config["ProductionVariants"][0]["RoutingConfig"] for config in configs]
    [length] = {r["PrefixAwareRoutingConfig"]["PrefixLength"] for r in routings if len(r) > 1}

    def send_turn(api_client, dialect, history):
        fields = {
            name: value for name, value in dialect.build_fields(history, False).items() if value
        }
        api_client.http.post(dialect.path, json=fields | {"model": "Qwen3.5-4B"}).raise_for_status()
        call = [call for call in faults.calls if call.endpoint][-1]
        assert 0 < len(call.prefix_id) <= 64
        return call.body[:length], call.prefix_id

    return send_turn


@each_dialect
@pytest.mark.parametrize("make_history", [build_coding_session, build_greeting])
def test_all_turns_of_a_conversation_share_a_routing_key(
    get_routing_key, api_client, dialect, make_history
):
    steps = build_coding_session().steps
    turns = [replace(make_history(), steps=steps[:count]) for count in (0, 1, 2, 12)]
    assert len({get_routing_key(api_client, dialect, turn) for turn in turns}) == 1


@each_dialect
def test_sessions_with_one_system_prompt_get_distinct_routing_keys(
    get_routing_key, api_client, dialect
):
    sessions = [History(build_coding_session().system, f"Fix bug {number}.") for number in range(4)]
    assert len({get_routing_key(api_client, dialect, session) for session in sessions}) == 4


def test_same_prompt_from_two_accounts_gets_distinct_routing_keys(get_routing_key, gateway):
    """Accounts do not share a prefix cache, so sharing a replica has no benefit."""
    assert (
        len(
            {
                get_routing_key(gateway.create_client(), DIALECTS[0], build_greeting())
                for _ in range(2)
            }
        )
        == 2
    )
