"""Tokens are `SUBJECT.SIGNATURE`, signed with the Cluster's key, so the coordinator needs no list of them."""

import hmac
import secrets

# Any other subject is a member's name, which always ends in a serial number.
OPERATOR = "operator"
CLIENT = "client"


def new_key() -> str:
    return secrets.token_hex(32)


def mint(key: str, subject: str) -> str:
    return f"{subject}.{_sign(key, f'token {subject}').hex()}"


def subject_of(token: str) -> str:
    """Whom the token claims to speak for, unchecked."""
    return token.rpartition(".")[0]


def verify(key: str, token: str) -> str | None:
    """The token's subject, if the key signed it."""
    subject = subject_of(token)
    return subject if hmac.compare_digest(mint(key, subject).encode(), token.encode()) else None


def is_member(subject: str) -> bool:
    return subject not in (OPERATOR, CLIENT)


def serial_of(member: str) -> int:
    return int(member.rpartition("-")[2])


def peer_key(key: str) -> bytes:
    return _sign(key, "peers")


def _sign(key: str, text: str) -> bytes:
    return hmac.digest(key.encode(), text.encode(), "sha256")
