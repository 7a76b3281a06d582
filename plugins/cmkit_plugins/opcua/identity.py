"""cmkit's own certificate and key, as a client or as a server."""

import ipaddress
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from asyncua.crypto import cert_gen
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.x509.oid import ExtendedKeyUsageOID

from cmkit import CmkitError

_USAGES = {"client": ExtendedKeyUsageOID.CLIENT_AUTH, "server": ExtendedKeyUsageOID.SERVER_AUTH}
_TWENTY_YEARS = 7305


class Identity(NamedTuple):
    certificate: x509.Certificate
    key: Any


def kept_identity(
    folder: Path, role: Literal["client", "server"], uri: str | None = None, host: str = ""
) -> tuple[Path, Path]:
    """The certificate and its key, made on first use. Peers would not trust a replacement."""
    certificate, key = folder / f"{role}.der", folder / f"{role}-key.pem"
    if not certificate.exists():
        folder.mkdir(parents=True, exist_ok=True)
        machine, secret = socket.gethostname(), cert_gen.generate_private_key()
        alternatives = [
            x509.UniformResourceIdentifier(uri or f"urn:cmkit:{uuid4().hex[:12]}"),
            *map(_host_name, dict.fromkeys([machine, host or machine])),
        ]
        made = cert_gen.generate_self_signed_app_certificate(
            secret, f"cmkit@{machine}"[:64], {}, alternatives, [_USAGES[role]], days=_TWENTY_YEARS
        )
        key.touch(mode=0o600)
        key.write_bytes(cert_gen.dump_private_key_as_pem(secret))
        certificate.write_bytes(made.public_bytes(serialization.Encoding.DER))
    return certificate, key


def load_identity(certificate: Path, key: Path) -> Identity:
    ours = _load(
        certificate, "a certificate", x509.load_pem_x509_certificate, x509.load_der_x509_certificate
    )
    pem, der = serialization.load_pem_private_key, serialization.load_der_private_key
    secret = _load(
        key, "an unencrypted private key", partial(pem, password=None), partial(der, password=None)
    )
    if secret.public_key() != ours.public_key():
        raise CmkitError(f"{key} is not the key of {certificate}")
    return Identity(ours, secret)


def names(certificate: x509.Certificate, kind: type[x509.GeneralName]) -> list[str]:
    return [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, kind)
    ]


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load(path: Path, what: str, pem: Callable[[bytes], Any], der: Callable[[bytes], Any]) -> Any:
    """By content: asyncua would go by the name, and take a PEM file called .crt or .key for DER."""
    content = path.read_bytes()
    try:
        return (pem if b"-----BEGIN" in content else der)(content)
    except (ValueError, TypeError) as error:
        raise CmkitError(f"{path} is not {what} in PEM or DER") from error
