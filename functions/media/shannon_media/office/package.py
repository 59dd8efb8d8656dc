"""Reads the parts and relationships of an OOXML package.

Elements are matched by local name, since Strict and Transitional OOXML use different namespaces.
"""

import io
import posixpath
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import IO, NamedTuple
from urllib.parse import unquote

from lxml import etree

from shannon_gateway.attachments import limits
from shannon_gateway.attachments.limits import MIB, TooLargeError, UnreadableError

Element = etree._Element


class Relationship(NamedTuple):
    type: str
    target: str
    is_external: bool


class Package:
    def __init__(self, data: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(data))
        entries = self._archive.infolist()
        # Declared sizes are a valid bound: no entry is read beyond its `file_size`.
        unpacked_bytes = sum(entry.file_size for entry in entries)
        if unpacked_bytes > limits.MAX_UNPACKED_BYTES:
            raise TooLargeError(
                f"unpacked, the file exceeds the limit of {limits.MAX_UNPACKED_BYTES // MIB} MiB"
                f": it has {unpacked_bytes:,} bytes"
            )
        if any(entry.flag_bits & 1 for entry in entries):
            raise limits.make_encrypted_error()
        self.entries = {
            unquote(entry.filename).replace("\\", "/").lower(): entry for entry in entries
        }
        self.opened_paths: set[str] = set()
        self.root = Part(self, "")

    def open_entry(self, path: str) -> IO[bytes]:
        self.opened_paths.add(path)
        return self._archive.open(self.entries[path])


class Part:
    def __init__(self, package: Package, path: str) -> None:
        self.package = package
        self.path = path

    @cached_property
    def xml(self) -> Element:
        size_bytes = self.package.entries[self.path].file_size
        if size_bytes > limits.MAX_XML_BYTES:
            raise TooLargeError(
                f"a part of the file exceeds the limit of {limits.MAX_XML_BYTES // MIB} MiB of XML"
                f": it has {size_bytes:,} bytes"
            )
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        return etree.fromstring(self.read_bytes(), parser)

    @property
    def root_tag(self) -> str:
        return get_local_name(self.xml)

    def read_bytes(self) -> bytes:
        with self.package.open_entry(self.path) as file:
            return file.read(self.package.entries[self.path].file_size)

    def stream_elements(self, *names: str) -> Iterator[Element]:
        """Yield each element whose tag is in `names`, then clear it to bound memory use."""
        with self.package.open_entry(self.path) as file:
            tags = [f"{{*}}{name}" for name in names]
            for _, element in etree.iterparse(file, tag=tags, resolve_entities=False):
                yield element
                element.clear()
                parent, previous = element.getparent(), element.getprevious()
                if parent is not None and previous is not None:
                    parent.remove(previous)

    def iter_related_parts(self, relationship_type: str) -> Iterator["Part"]:
        for relationship_id, relationship in self._relationships.items():
            if relationship.type == relationship_type and (
                part := self.find_related_part(relationship_id)
            ):
                yield part

    def find_related_part(self, relationship_id: str) -> "Part | None":
        relationship = self._relationships.get(relationship_id)
        if relationship is None or relationship.is_external:
            return None
        path = posixpath.join(
            "/", posixpath.dirname(self.path), unquote(relationship.target).lower()
        )
        path = posixpath.normpath(path).lstrip("/")
        return Part(self.package, path) if path in self.package.entries else None

    def require_related_part(self, relationship_id: str) -> "Part":
        if part := self.find_related_part(relationship_id):
            return part
        raise UnreadableError("the file is damaged: one of its parts is missing")

    def get_external_url(self, relationship_id: str) -> str:
        """Return the external target of `relationship_id`, or "". The URL is never fetched."""
        relationship = self._relationships.get(relationship_id)
        return relationship.target if relationship and relationship.is_external else ""

    @cached_property
    def _relationships(self) -> dict[str, Relationship]:
        directory, file = posixpath.split(self.path)
        path = posixpath.join(directory, "_rels", f"{file}.rels")
        if path not in self.package.entries:
            return {}
        return {
            element.get("Id", ""): Relationship(
                element.get("Type", "").rpartition("/")[2],
                element.get("Target", ""),
                element.get("TargetMode") == "External",
            )
            for element in Part(self.package, path).xml
        }


def get_local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def find_element(element: Element | None, *path: str) -> Element | None:
    for step in path:
        if element is None:
            break
        element = next(element.iterchildren(f"{{*}}{step}"), None)
    return element


def find_children(element: Element | None, tag: str) -> list[Element]:
    return [] if element is None else list(element.iterchildren(f"{{*}}{tag}"))


def find_descendants(element: Element | None, *names: str) -> list[Element]:
    return [] if element is None else list(element.iter(*(f"{{*}}{name}" for name in names)))


def get_attribute(element: Element | None, key: str = "val") -> str:
    for qualified_name, value in [] if element is None else element.items():
        if qualified_name.rpartition("}")[2] == key:
            return value
    return ""


def get_relationship_id(element: Element | None, key: str = "id") -> str:
    pairs = [] if element is None else element.items()
    return next(
        (
            value
            for qualified_name, value in pairs
            if qualified_name.endswith(f"relationships}}{key}")
        ),
        "",
    )


def is_true(value: str | None) -> bool:
    return value in ("1", "true", "on")


def append_url(text: str, url: str) -> str:
    return f"{text} ({url})" if url and url.removeprefix("mailto:") != text else text
