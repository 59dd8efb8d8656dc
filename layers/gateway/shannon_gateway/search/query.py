"""Builds the search query heuristically. A model call would double the latency and the cost."""

import re
from collections.abc import Sequence

from shannon_gateway.conversation import Message

# Brave rejects a longer query.
MAX_CHARACTERS = 400
MAX_WORDS = 50

_CLAUDE_CODE_PREFIX = "Perform a web search for the query:"
_AGENT_CONTEXT_TAGS = ("<system-reminder>", "<environment_context>")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n")
_QUESTION_MARKS = ("?", "\uff1f", "\u061f")
_MAX_FOLLOW_UP_CHARACTERS = 120

# Words that refer to an earlier turn, in the most common languages.
_ANAPHORA = re.compile(
    r"^\W*(?:and|but|also|so|what about|how about|what else|und|aber|et|mais|y|pero|e|mas)\s"
    r"|\b(?:he|him|his|she|hers?|(?-i:[Ii]t)s?|they|them|their|those|these|that one|the same"
    r"|tell me more|more (?:details?|about)|(?<!is )(?<!are )there(?! is| are|'s)"
    r"|(?:is|was|does|did|about|of|for|on|with|explain) (?:that|this)(?! (?:week|month|year))"
    r"|(?-i:er|ihn|ihm|ihre?|seine?|dort|davon|dazu|elles?|ils|leurs?|cela|ça|-il"
    r"|él|ellas?|ellos|eso|allí|ele|ela|isso|dele|dela|он[аи]?|е[её]|его|их|там))\b"  # noqa: RUF001
    r"|(?<![其吉])[他她它]|那里|那个|这个|呢|それ|その|そこ|彼|그것|거기",
    re.IGNORECASE,
)


def build_search_query(messages: Sequence[Message], max_characters: int = MAX_CHARACTERS) -> str:
    """Return the last user question in `messages`, prefixed with its topic if it is a follow-up."""
    questions = (
        question
        for message in reversed(messages)
        if message.role == "user" and (question := _extract_question(message, max_characters))
    )
    last = next(questions, "")
    if not _is_follow_up(last):
        return last
    topic = ""
    for topic in questions:
        if not _is_follow_up(topic):
            break
    topic = truncate_query(topic, max_characters - len(last) - 1, MAX_WORDS - len(last.split()))
    return f"{topic} {last}".strip()


def _extract_question(message: Message, max_characters: int) -> str:
    texts = [part.strip() for part in message.parts if isinstance(part, str)]
    text = "\n".join(text for text in texts if not text.startswith(_AGENT_CONTEXT_TAGS))
    text = text.removeprefix(_CLAUDE_CODE_PREFIX)
    if len(text) > max_characters or len(text.split()) > MAX_WORDS:
        text = _shorten_long_text(text)
    return truncate_query(text, max_characters, MAX_WORDS)


def _shorten_long_text(text: str) -> str:
    """Return the last question near the end of `text`, followed by the start of `text`.

    Users put their question either before or after pasted content.
    """
    prefix, suffix = text[:MAX_CHARACTERS], text[-MAX_CHARACTERS:]
    sentences = [sentence.strip() for sentence in _SENTENCE_END.split(suffix)]
    questions = [sentence for sentence in sentences if sentence.endswith(_QUESTION_MARKS)]
    return f"{questions[-1]} {prefix.replace(questions[-1], '')}" if questions else prefix


def _is_follow_up(question: str) -> bool:
    if len(question) > _MAX_FOLLOW_UP_CHARACTERS:
        return False
    # Measured in bytes, since a few Chinese characters can be a complete question.
    is_too_short = len(question.split()) <= 2 and len(question.encode()) <= 12
    return is_too_short or _ANAPHORA.search(question) is not None


def truncate_query(text: str, max_characters: int, max_words: int) -> str:
    return " ".join(text.split()[: max(max_words, 0)])[:max_characters].rstrip()
