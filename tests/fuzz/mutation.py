"""Mutates one node of a document at a time, exhaustively or at random."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce

WRONG_TYPES = [None, True, 7, 0.5, "text", [], [None], {}, {"type": []}]
EXTREMES = {
    str: ["", " ", "\0\r\n%s{0}\u2028\N{GRINNING FACE}", "cut \ud83d", "x" * 2000],
    int: [0, -1, 2**63, -(2**70), 1e308],
    float: [0, -1, 5e-324, 1e308, float("nan")],
    dict: [reduce(lambda child, _: {"anyOf": [child]}, range(60), {})],
}
EDGE_CASE_VALUES = WRONG_TYPES + [value for values in EXTREMES.values() for value in values]
MISSING = object()


@dataclass
class Syntax:
    load: Callable
    dump: Callable


JSON = Syntax(json.loads, lambda document: json.dumps(document).encode())


def walk_nodes(value, path=()):
    """Yield (path, node) for `value` and each of its descendants."""
    yield path, value
    if isinstance(value, dict | list):
        for step, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk_nodes(child, (*path, step))


def replace_node(value, path, new):
    if not path:
        return new
    copy, child = value.copy(), replace_node(value[path[0]], path[1:], new)
    if child is MISSING:
        del copy[path[0]]
    else:
        copy[path[0]] = child
    return copy


def generate_all_mutations(document):
    for path, old in walk_nodes(document):
        for new in [*WRONG_TYPES, *EXTREMES.get(type(old), []), *([MISSING] if path else [])]:
            yield replace_node(document, path, new)


def splice_bytes(data, random):
    start, source = random.randint(0, len(data)), random.randint(0, len(data))
    chunk = random.choice([random.randbytes(1), data[source : source + random.randint(0, 40)]])
    return data[:start] + chunk + data[start + random.randint(0, 3) :]


def mutate_document(data, syntax, words, random, mutate_bytes):
    """Mutate `data`, usually at the syntax level, since byte mutations rarely parse."""
    if syntax and random.random() < 0.75:
        with suppress(ValueError, TypeError, AttributeError, RecursionError):
            return syntax.dump(_mutate_random_node(syntax.load(data), words, random))
    return mutate_bytes(data)


def _mutate_random_node(document, words, random):
    nodes = list(walk_nodes(document))
    (path, old), (_, other) = random.choice(nodes), random.choice(nodes)
    choices = [random.choice(EDGE_CASE_VALUES), random.choice(words), other, MISSING]
    if isinstance(old, list):
        choices += [random.sample(old * 2, random.randint(0, 2 * len(old)))] * 2
    if isinstance(old, dict):
        choices.append(old | {random.choice(words): other})
    return replace_node(document, path, random.choice(choices))
