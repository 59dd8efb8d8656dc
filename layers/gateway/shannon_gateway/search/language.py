"""Detects a query's language, as a Brave `search_lang` code. Brave's default is English.

A query is too short for a statistical detector, which would also add megabytes. Detection uses the
Unicode script, and for Latin script, stop words and distinctive letters. It defaults to English.
"""

import re

_SCRIPTS = {  # the first match is used: Japanese and Korean also contain Chinese characters
    "jp": "\u3040-\u30ff",
    "ko": "\uac00-\ud7a3",
    "zh-hans": "\u4e00-\u9fff",
    "uk": "\u0404\u0406\u0407\u0454\u0456\u0457\u0490\u0491",
    "ru": "\u0400-\u04ff",
    "ar": "\u0620-\u064a",
    "he": "\u05d0-\u05ea",
    "hi": "\u0900-\u097f",
    "bn": "\u0980-\u09ff",
    "ta": "\u0b80-\u0bff",
    "te": "\u0c00-\u0c7f",
    "th": "\u0e00-\u0e7f",
    "vi": "\u01a1\u01b0\u1ea0-\u1ef9",
}
_WORDS = {
    "en": "the is are was were what who how when where why which of in to and for does do with a",
    "de": "der die das ist sind wie wer was wo wann warum und für von mit ein eine im nicht heute",
    "fr": "le la les est sont quel quelle qui que comment où pourquoi et pour de des du une à en",
    "es": "el la los las es son qué que quién cómo cuál cuándo dónde y para por de del una en hoy",
    "pt-br": "o os é são que quem como qual quando onde e para de do da uma em não hoje",
    "it": "il la gli è sono che chi come qual quale quando dove e per di del della una oggi",
    "nl": "de het is zijn wat wie hoe waar wanneer waarom en voor van met een niet vandaag",
    "pl": "jest są co kto jak jaka jaki gdzie kiedy dlaczego czy dla na się nie w z",
    "sv": "är vad vem hur när varför och för av med ett inte på idag",
    "tr": "ne nedir kim kimdir nasıl nerede neden ve için ile bir kaç bugün",  # noqa: RUF001
}
_LETTERS = {"de": "ß", "es": "¿¡ñ", "pt-br": "ãõ", "pl": "łąęśżź", "tr": "ğışİ"}


def detect_brave_language(query: str) -> str:
    words = re.findall(r"\w+", query.lower())
    scores = {name: sum(word in known.split() for word in words) for name, known in _WORDS.items()}
    if scores["en"] < 2:  # else it is an English question about a foreign word
        for name, letters in _SCRIPTS.items():
            if re.search(f"[{letters}]", query):
                return "zh-hant" if name == "zh-hans" and _is_traditional(query) else name
    for name, letters in _LETTERS.items():
        scores[name] += any(letter in query for letter in letters)
    best = max(scores, key=scores.__getitem__)
    return best if scores[best] >= 2 else "en"


def _is_traditional(query: str) -> bool:
    """Return whether Big5 (traditional) encodes more of `query` than GB 2312 (simplified) does."""
    return query.encode("gb2312", "replace").count(b"?") > query.encode("big5", "replace").count(
        b"?"
    )
