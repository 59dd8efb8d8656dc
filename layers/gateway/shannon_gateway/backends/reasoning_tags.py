"""Separates reasoning that a server streams as tagged text at the start of `content`."""

from shannon_gateway.backends.sse_parser import Chunk


class ReasoningTagFilter:
    """Moves the text between `open_tag` and `close_tag` to `reasoning`. A tag may span chunks."""

    def __init__(self, open_tag: str, close_tag: str) -> None:
        self._open_tag = open_tag
        self._close_tag = close_tag
        self._buffer = ""
        self._is_in_reasoning = False
        self._is_answering = False

    def __call__(self, chunk: Chunk) -> None:
        if self._is_answering:
            return
        reasoning, chunk.text = self._split_reasoning(self._buffer + chunk.text)
        chunk.reasoning += reasoning
        if chunk.finish_reason and not self._is_in_reasoning:
            chunk.text, self._buffer = chunk.text + self._buffer, ""

    def _split_reasoning(self, text: str) -> tuple[str, str]:
        """Split `text` into (reasoning, answer), and buffer a suffix that may start a tag."""
        reasoning, self._buffer = "", ""
        while text:
            if self._is_in_reasoning:
                tag_content, close_tag, text = text.partition(self._close_tag)
                tail = tag_content[tag_content.rfind(self._close_tag[0]) :]
                if not close_tag and self._close_tag.startswith(tail):
                    tag_content, self._buffer = tag_content.removesuffix(tail), tail
                reasoning += tag_content
                self._is_in_reasoning = not close_tag
            elif text.lstrip().startswith(self._open_tag):
                text, self._is_in_reasoning = text.lstrip().removeprefix(self._open_tag), True
            elif self._open_tag.startswith(text.lstrip()):
                text, self._buffer = "", text
            else:
                self._is_answering = True
                break
        return reasoning, text
