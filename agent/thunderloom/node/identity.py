"""A node's persistent key and certificate, and the TLS contexts that use them."""

import hashlib
import os
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

IDENTITY_FILE = "identity.json"

# Trust comes from pairing, not from dates, so a wrong clock must not break it.
_VALID = (datetime(1970, 1, 2, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))


@stored_as(IDENTITY_FILE)
class _Keys(Frozen):
    version: Literal[1] = 1
    private_key: str
    certificate: str


class Identity:
    def __init__(self, keys: _Keys) -> None:
        self._keys = keys
        self.certificate = keys.certificate
        self.id = node_id(keys.certificate)

    @classmethod
    def load(cls, home: Home) -> Self:
        path = home.path / IDENTITY_FILE
        keys = read_stored(path, _Keys)
        if keys is None:
            write_stored(path, keys := _generate())
        return cls(keys)

    def server_tls(self) -> ssl.SSLContext:
        """An unpaired Mac may connect without a certificate, to pair. Add peers with `trust`."""
        context = self._context(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_OPTIONAL
        return context

    def server_tls_for(self, peer_certificate: str) -> ssl.SSLContext:
        """Accepts only a caller with that certificate."""
        context = self._context(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED
        trust(context, peer_certificate)
        return context

    def client_tls(self, peer_certificate: str) -> ssl.SSLContext:
        """Accepts that one certificate, at any address."""
        context = self._context(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        trust(context, peer_certificate)
        return context

    def _context(self, side: int) -> ssl.SSLContext:
        context = ssl.SSLContext(side)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        with _as_file(self.certificate) as chain, _as_file(self._keys.private_key) as key:
            context.load_cert_chain(chain, key)
        return context


def pairing_tls() -> ssl.SSLContext:
    """TLS without verification, only for pairing, where the code authenticates both sides."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def trust(context: ssl.SSLContext, certificate: str) -> None:
    context.load_verify_locations(cadata=certificate)


@lru_cache(maxsize=256)
def node_id(certificate: str | bytes) -> str:
    """The hash of a certificate, given as PEM text or DER bytes."""
    if isinstance(certificate, str):
        try:
            (parsed,) = x509.load_pem_x509_certificates(certificate.encode())
        except ValueError as error:
            cause, fix = "A node's certificate cannot be read.", "Pair that Mac again."
            raise ThunderloomError.of("pairing", cause, fix) from error
        certificate = parsed.public_bytes(serialization.Encoding.DER)
    return hashlib.sha256(certificate).hexdigest()[:32]


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    """ssl takes only paths. A pipe keeps the key off the disk, which may also be full."""
    reader, writer = os.pipe()
    with os.fdopen(reader):
        with os.fdopen(writer, "w") as file:
            file.write(text)
        yield f"/dev/fd/{reader}"


def _generate() -> _Keys:
    key = ec.generate_private_key(ec.SECP256R1())
    # OpenSSL looks trusted certificates up by subject, so each needs its own.
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, secrets.token_hex(16))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
    certificate = (
        builder.not_valid_before(_VALID[0])
        .not_valid_after(_VALID[1])
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return _Keys(private_key=private.decode(), certificate=certificate.public_bytes(pem).decode())
