"""A Cluster's certificate authority. It follows from the Cluster's key, so nothing more is stored or renewed."""

import functools
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from eagerfleet_proto.control import tokens

# Certificates last as long as their Cluster, and no wrong clock can make one invalid.
VALID_FROM, VALID_UNTIL = datetime(1970, 1, 1), datetime(9999, 12, 31)
NAME = "eagerfleet"


class Authority:
    """Issues the tokens of callers and the identities of servers."""

    def __init__(self, key: str) -> None:
        self.key = key
        # Ed25519 signs without randomness, so every operator arrives at the same certificate and the same tokens.
        self._signer = ed25519.Ed25519PrivateKey.from_private_bytes(tokens.derive(key, "authority"))

    def token(self, subject: str) -> str:
        """The token of a member, of the operator or of clients."""
        return tokens.mint(self.key, subject, self._certificate)

    def identity(self, name: str) -> str:
        """A new private key, and a certificate that it belongs to a member or to the coordinator, both in PEM."""
        # gRPC's TLS does not take Ed25519 for the handshake itself.
        private = ec.generate_private_key(ec.SECP256R1())
        certificate = (
            _unsigned("server", x509.random_serial_number())
            .public_key(private.public_key())
            .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
            .sign(self._signer, None)
        )
        key = private.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return (key + certificate.public_bytes(Encoding.PEM)).decode()

    @functools.cached_property
    def _certificate(self) -> bytes:
        return (
            _unsigned(NAME, 1)
            .public_key(self._signer.public_key())
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .sign(self._signer, None)
            .public_bytes(Encoding.DER)
        )


def _unsigned(name: str, serial: int) -> x509.CertificateBuilder:
    issuer, subject = (x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, each)]) for each in (NAME, name))
    return x509.CertificateBuilder(
        issuer, subject, serial_number=serial, not_valid_before=VALID_FROM, not_valid_after=VALID_UNTIL
    )
