"""Finds the earliest stop string in streamed text, independently of chunk boundaries."""


class StopScanner:
    def __init__(self, stop_strings: list[str]) -> None:
        self.match: str | None = None
        self._stop_strings = stop_strings
        self._buffer = ""
        # Per stop string, the first index in `_buffer` where it may start. Avoids rescanning.
        self._start_indexes = [0] * len(stop_strings)

    def scan_text(self, text: str) -> str:
        """Return the text that is safe to send. Buffer a suffix that may start a stop string."""
        text = self._buffer + text
        pairs = zip(self._stop_strings, self._start_indexes, strict=True)
        self._start_indexes = [_find_match_start(text, stop, index) for stop, index in pairs]
        safe_length = min(self._start_indexes)
        matches = [s for s in self._stop_strings if text.startswith(s, safe_length)]
        if matches:
            self.match, self._buffer = min(matches), ""
        else:
            self._buffer = text[safe_length:]
            self._start_indexes = [index - safe_length for index in self._start_indexes]
        return text[:safe_length]

    def flush_buffer(self) -> str:
        """Return the remaining text, up to any full match that a partial match was masking."""
        text, self._buffer = self._buffer, ""
        matches = [(index, stop) for stop in self._stop_strings if (index := text.find(stop)) >= 0]
        if matches:
            index, self.match = min(matches)
            return text[:index]
        return text


def _find_match_start(text: str, stop: str, index: int) -> int:
    """Return the first position from `index` where `stop` starts, or `len(text)` if there is none.

    A prefix of `stop` at the end of `text` counts as a match.
    """
    index = text.find(stop[0], index)
    while index >= 0 and not stop.startswith(text[index : index + len(stop)]):
        index = text.find(stop[0], index + 1)
    return len(text) if index < 0 else index
