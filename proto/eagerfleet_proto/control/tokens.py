"""Tokens are `SUBJECT.SIGNATURE.AUTHORITY`.

The first two parts are the proof that a caller sends. It is signed with the Cluster's key, so the coordinator needs no
list of tokens. The third is the certificate of the Cluster's authority, by which the caller checks whom it calls.
"""

import base64
import hmac
import re
import secrets
from collections.abc import Iterable
from typing import Any

# Any other subject is a member's name, which always ends in a serial number.
OPERATOR = "operator"
CLIENT = "client"
# Finds the secret part of a token in other text.
SIGNATURE = re.compile(r"(?<=\w\.)[0-9a-f]{64}(?![0-9a-f])")

_TOKEN = re.compile(r"[\w-]+\.[0-9a-f]{64}\.[\w-]{100,}", re.ASCII)


def new_key() -> str:
    """A new Cluster's key."""
    return secrets.token_hex(32)


def proof(key: str, subject: str) -> str:
    """The part of the subject's token that is sent."""
    return f"{subject}.{derive(key, f'token {subject}').hex()}"


def mint(key: str, subject: str, authority: bytes) -> str:
    """The token of a member, of the operator or of clients. `authority` is a certificate in DER."""
    return f"{proof(key, subject)}.{base64.urlsafe_b64encode(authority).decode().rstrip('=')}"


def is_well_formed(token: str) -> bool:
    """Whether it has the three parts."""
    return bool(_TOKEN.fullmatch(token)) and len(token.rpartition(".")[2]) % 4 != 1


def subject_of(token: str) -> str:
    """Whom a token or a proof claims to speak for, unchecked."""
    return token.partition(".")[0]


def proof_in(token: str) -> str:
    """The part that is sent."""
    return ".".join(token.split(".")[:2])


def bearer(token: str) -> tuple[tuple[str, str]]:
    """The metadata that carries a token's proof. Send it only over a channel from `eagerfleet_runtime.tls`."""
    return (("authorization", f"Bearer {proof_in(token)}"),)


def proof_sent(metadata: Iterable[tuple[str, Any]] | None) -> str:
    """The proof in a call's metadata, or an empty string."""
    return next((str(value).removeprefix("Bearer ") for name, value in metadata or () if name == "authorization"), "")


def authority_in(token: str) -> bytes:
    """The authority's certificate, in DER."""
    return base64.urlsafe_b64decode(token.rpartition(".")[2] + "==")


def verify(key: str, sent: str) -> str | None:
    """The subject of a proof, if the key signed it."""
    subject = subject_of(sent)
    return subject if hmac.compare_digest(proof(key, subject).encode(), sent.encode()) else None


def is_member(subject: str) -> bool:
    """Whether the subject is a member's name."""
    return subject not in (OPERATOR, CLIENT)


def serial_of(member: str) -> int:
    """The number at the end of a member's name. It rises with each member of a Cluster."""
    return int(member.rpartition("-")[2])


def peer_key(key: str) -> bytes:
    """The secret by which members prove themselves to each other."""
    return derive(key, "peers")


def derive(key: str, purpose: str) -> bytes:
    """32 secret bytes for one purpose. They tell nothing of the key, or of those for another purpose."""
    return hmac.digest(key.encode(), purpose.encode(), "sha256")
