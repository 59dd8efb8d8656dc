"""The object format and encryption of a stored response.

HKDF derives the S3 object key and an AES-GCM key from the account id and the secret in the response
id. The secret is never stored, so neither key can be derived from the bucket's contents.

An object is a header and four separately encrypted sections, with the most frequently read first,
so a read fetches only a prefix. The header has the format version, the storage timestamp and each
section's length. It is plaintext, but authenticated as each section's associated data.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

FORMAT_VERSION = 1
_HEADER = struct.Struct(">BQ4I")
_TAG_BYTES = 16


class Section(IntEnum):
    OUTPUT = 0  # the output items
    INPUT = 1  # this request's input items
    ANCESTORS = 2  # the secrets of the responses that it continues, oldest first
    RESPONSE = 3  # the response object, without its output


@dataclass(frozen=True, slots=True)
class Header:
    stored_at: int
    lengths: Sequence[int]

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        version, stored_at, *lengths = _HEADER.unpack_from(data)
        if version != FORMAT_VERSION:
            raise ValueError(
                f"Stored response has format version {version}; expected {FORMAT_VERSION}"
            )
        return cls(stored_at, lengths)

    def get_end_offset(self, section: int) -> int:
        return _HEADER.size + sum(self.lengths[: section + 1])


class ResponseCipher:
    """The object key and cipher of one response.

    Each AES key encrypts only one object, so the section index is a safe nonce.
    """

    def __init__(self, account_id: str, secret: str) -> None:
        # Imported lazily, so that it does not delay the first token of a cold start.
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        purpose = b"shannon-gateway stored response"
        derived = HKDF(SHA256(), 48, account_id.encode(), purpose).derive(secret.encode())
        self.object_key = f"{account_id}/{derived[32:].hex()}"
        self._cipher = AESGCM(derived[:32])

    def encrypt_sections(self, sections: Sequence[bytes], stored_at: int) -> bytes:
        header = _HEADER.pack(FORMAT_VERSION, stored_at, *(len(s) + _TAG_BYTES for s in sections))
        ciphertexts = (
            self._cipher.encrypt(_make_nonce(n), s, header) for n, s in enumerate(sections)
        )
        return b"".join([header, *ciphertexts])

    def decrypt_sections(self, data: bytes, last_section: Section) -> list[bytes]:
        """Decrypt the sections up to `last_section` from `data`, a prefix of the object."""
        header, view = Header.from_bytes(data), memoryview(data)
        return [
            self._cipher.decrypt(
                _make_nonce(n),
                view[header.get_end_offset(n - 1) : header.get_end_offset(n)],
                view[: _HEADER.size],
            )
            for n in range(last_section + 1)
        ]


def _make_nonce(section: int) -> bytes:
    return section.to_bytes(12)
