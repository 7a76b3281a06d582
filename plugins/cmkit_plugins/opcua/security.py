"""Certificates: ours, and whether to believe the server's. asyncua by itself accepts any."""

import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from uuid import uuid4

from asyncua import Client, ua
from asyncua.crypto import cert_gen, security_policies, uacrypto
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID

from cmkit import CmkitError
from cmkit_plugins.opcua import trust
from cmkit_plugins.opcua.config import OpcuaConfig

_POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
_MODES = {"encrypt": ua.MessageSecurityMode.SignAndEncrypt, "sign": ua.MessageSecurityMode.Sign}


def own_certificate(config: OpcuaConfig, folder: Path | None) -> tuple[Path, Path]:
    """The certificate and its key. Ours is never replaced: servers would stop trusting it."""
    if config.certificate and config.private_key:
        return config.certificate, config.private_key
    if folder is None:
        raise CmkitError("without a state folder, give certificate and private_key")
    certificate, key = folder / "client.der", folder / "client-key.pem"
    if not certificate.exists():
        folder.mkdir(parents=True, exist_ok=True)
        host, secret = socket.gethostname(), cert_gen.generate_private_key()
        uri = config.application_uri or f"urn:cmkit:{uuid4().hex[:12]}"
        names = [x509.UniformResourceIdentifier(uri), x509.DNSName(host)]
        made = cert_gen.generate_self_signed_app_certificate(
            secret, f"cmkit@{host}"[:64], {}, names, [ExtendedKeyUsageOID.CLIENT_AUTH], days=7305
        )
        key.touch(mode=0o600)
        key.write_bytes(cert_gen.dump_private_key_as_pem(secret))
        certificate.write_bytes(made.public_bytes(Encoding.DER))
    return certificate, key


async def secure(client: Client, config: OpcuaConfig, certificate: Path, key: Path) -> None:
    """Set the client up for the best current policy that the server offers."""
    ours = await _load(uacrypto.load_certificate, certificate, "a certificate")
    secret = await _load(uacrypto.load_private_key, key, "an unencrypted private key")
    if secret.public_key() != ours.public_key():
        raise CmkitError(f"{key} is not the key of {certificate}")
    uris = _names(ours, x509.UniformResourceIdentifier)
    client.application_uri = config.application_uri or next(iter(uris), "")
    if client.application_uri not in uris:
        raise CmkitError(
            f"application_uri is {client.application_uri or 'not set'}, "
            f"but {certificate} is for {', '.join(uris) or 'no URI'}"
        )
    mode = _MODES[config.security]
    endpoints = await client.connect_and_get_server_endpoints()
    offered = {e.SecurityPolicyUri: e for e in endpoints if e.SecurityMode == mode}
    policy = next((policy for policy in _POLICIES if policy.URI in offered), None)
    if policy is None:
        raise mismatch(config, endpoints)
    theirs = uacrypto.x509_from_der(offered[policy.URI].ServerCertificate)  # the first of a chain
    _verify(theirs, offered[policy.URI], config)
    await client.set_security(
        policy,
        ours.public_bytes(Encoding.DER),
        uacrypto.CertProperties(cert_gen.dump_private_key_as_pem(secret), "pem"),
        server_certificate=theirs.public_bytes(Encoding.DER),
        mode=mode,
    )


async def _load(load: Callable[..., Awaitable[Any]], path: Path, what: str) -> Any:
    """asyncua would go by the name, and take a PEM file called .crt or .key for DER."""
    content = path.read_bytes()
    try:
        return await load(content, extension="pem" if b"-----BEGIN" in content else "der")
    except (ValueError, TypeError) as error:
        raise CmkitError(f"{path} is not {what} in PEM or DER") from error


def mismatch(config: OpcuaConfig, endpoints: list[ua.EndpointDescription]) -> CmkitError:
    words = {mode: word for word, mode in _MODES.items()}
    offers = {
        f'"{words.get(e.SecurityMode, "none")}" ({e.SecurityPolicyUri.split("#")[-1]})'
        for e in endpoints
    }
    return CmkitError(
        f'the server has no current policy for security = "{config.security}", only '
        + ", ".join(sorted(offers))
    )


def _verify(
    certificate: x509.Certificate, endpoint: ua.EndpointDescription, config: OpcuaConfig
) -> None:
    fingerprint = certificate.fingerprint(SHA256()).hex()
    if config.fingerprint == fingerprint:
        return
    if config.fingerprint:
        problem = f"is not the pinned one, {config.fingerprint}"
    elif config.trusted:
        problem = _objection(certificate, endpoint, config.trusted, config.url.host or "")
    else:
        problem = "is not trusted yet"
    if problem:
        raise CmkitError(
            f"the server's certificate ({certificate.subject.rfc4514_string()[:60]}) {problem}. "
            f'If it is the right one, set fingerprint = "{fingerprint}"'
        )


def _objection(
    certificate: x509.Certificate, endpoint: ua.EndpointDescription, folder: Path, host: str
) -> str:
    if problem := trust.objection(certificate, folder):
        return problem
    uris = _names(certificate, x509.UniformResourceIdentifier)
    if endpoint.Server.ApplicationUri not in uris:
        return f"is for {', '.join(uris)}, but the server is {endpoint.Server.ApplicationUri}"
    # A CA vouches for many machines. A certificate that is listed by itself is only one.
    hosts = _names(certificate, x509.DNSName) + _names(certificate, x509.IPAddress)
    if certificate.issuer != certificate.subject and host.strip("[]").lower() not in map(
        str.lower, hosts
    ):
        return f"is for the host {', '.join(hosts)}, not {host}"
    return ""


def _names(certificate: x509.Certificate, kind: type[x509.GeneralName]) -> list[str]:
    return [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, kind)
    ]
