import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.media.files import extract_lines, extract_parts, invoke_handler, load_sample, make_png
from tests.media.pdfs import make_pdf


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_encodings_are_decoded(encoding, ending):
    assert extract_lines(f"naïve;数{ending}1,5;2{ending}".encode(encoding)) == ["naïve;数", "1,5;2"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Name;Stadt;Betrag\nMüller;Köln;12,50 €"),
        ("cp1252", "nombre,año\nJosé Peña,2020"),
        ("cp1252", "dose,temp\n50µg,37°C"),
        ("cp1252", "1,abc\n" * 50_000 + "2,Zoë Müller"),
        ("cp1251", "Имя;Город\nИван;Москва"),  # noqa: RUF001
        ("gbk", "姓名,城市\n张三,北京"),
        ("cp932", "商品,数量\nりんご,3\n①髙橋,4"),
        ("cp949", "이름,도시\n김철수,서울"),
    ],
    ids=range(8),
)
def test_legacy_encoding_is_detected_and_noted(encoding, text):
    note, *lines = extract_lines(text.replace("\n", "\r\n").encode(encoding))
    assert lines == text.splitlines()
    assert note.startswith("[The file does not name its encoding")


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[31mred\x1b[0m",
        "a\x01b\x01c",
        "a+b +AGE- ~{ab~}",
        '<meta charset="windows-1252"> é ü',
        '<?xml version="1.0" encoding="utf-16"?><a>é</a>',
        '<?xml version="1.0" encoding="gbk"?><a>中文</a>',
        "# coding: cp1251\nимя = 1",
        "BM25 scores",
    ],
    ids=range(8),
)
def test_utf_8_is_never_misdetected(text):
    assert extract_lines(text.encode()) == text.splitlines()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_text_truncated_inside_a_character_is_decoded(encoding):
    note, *lines = extract_lines("Grüße aus Köln\n完了".encode(encoding)[:-1])
    assert lines == ["Grüße aus Köln", "完\ufffd"]
    assert note == "[\ufffd stands for a character that could not be read]"


def test_detected_encoding_is_reported_as_uncertain():
    note, *lines = extract_lines("item,price\ntea,£3".encode("cp1252"))
    assert "may be wrong, such as Ł for £" in note
    assert lines[1] in ("tea,£3", "tea,Ł3")


@settings(max_examples=150)
@given(st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1))
def test_utf_8_text_round_trips(text):
    assert extract_lines(text.encode()) == [text]


def test_text_kind_returns_plain_text_and_skips_other_formats():
    table = "a;é".encode("utf-16")
    others = [
        make_pdf([""]),
        make_png(),
        load_sample("letter.rtf"),
        load_sample("sales.ods"),
        gzip.compress(b"a"),
    ]
    assert invoke_handler(table, *others, kind="text")["parts"] == [
        extract_parts(table),
        [],
        [],
        [],
        [],
        [],
    ]
