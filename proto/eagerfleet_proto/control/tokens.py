"""Tokens are `SUBJECT.SIGNATURE`, signed with the Cluster's key, so the coordinator needs no list of them."""

import hmac
import secrets

# Any other subject is a member's name, which always ends in a serial number.
OPERATOR = "operator"
CLIENT = "client"


def new_key() -> str:
    """A new Cluster's key."""
    return secrets.token_hex(32)


def mint(key: str, subject: str) -> str:
    """The token of a member, of the operator or of clients."""
    return f"{subject}.{_sign(key, f'token {subject}').hex()}"


def subject_of(token: str) -> str:
    """Whom the token claims to speak for, unchecked."""
    return token.rpartition(".")[0]


def verify(key: str, token: str) -> str | None:
    """The token's subject, if the key signed it."""
    subject = subject_of(token)
    return subject if hmac.compare_digest(mint(key, subject).encode(), token.encode()) else None


def is_member(subject: str) -> bool:
    """Whether the subject is a member's name."""
    return subject not in (OPERATOR, CLIENT)


def serial_of(member: str) -> int:
    """The number at the end of a member's name. It rises with each member of a Cluster."""
    return int(member.rpartition("-")[2])


def peer_key(key: str) -> bytes:
    """The secret by which members prove themselves to each other."""
    return _sign(key, "peers")


def _sign(key: str, text: str) -> bytes:
    return hmac.digest(key.encode(), text.encode(), "sha256")
