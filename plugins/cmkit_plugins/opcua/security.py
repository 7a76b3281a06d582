"""Securing a session, and whether to believe the server's certificate. asyncua accepts any."""

from pathlib import Path

from asyncua import Client, ua
from asyncua.crypto import cert_gen, security_policies, uacrypto
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding

from cmkit import CmkitError
from cmkit_plugins.opcua import trust
from cmkit_plugins.opcua.config import OpcuaConfig
from cmkit_plugins.opcua.identity import kept_identity, load_identity, names

_POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyBasic256Sha256,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
)
_MODES = {"encrypt": ua.MessageSecurityMode.SignAndEncrypt, "sign": ua.MessageSecurityMode.Sign}


def own_certificate(config: OpcuaConfig, folder: Path | None) -> tuple[Path, Path]:
    """The certificate and its key."""
    if config.certificate and config.private_key:
        return config.certificate, config.private_key
    if folder is None:
        raise CmkitError("without a state folder, give certificate and private_key")
    return kept_identity(folder, "client", config.application_uri)


async def secure(client: Client, config: OpcuaConfig, certificate: Path, key: Path) -> None:
    """Set the client up for the best current policy that the server offers."""
    ours, secret = load_identity(certificate, key)
    uris = names(ours, x509.UniformResourceIdentifier)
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
    uris = names(certificate, x509.UniformResourceIdentifier)
    if endpoint.Server.ApplicationUri not in uris:
        return f"is for {', '.join(uris)}, but the server is {endpoint.Server.ApplicationUri}"
    # A CA vouches for many machines. A certificate that is listed by itself is only one.
    hosts = names(certificate, x509.DNSName) + names(certificate, x509.IPAddress)
    if certificate.issuer != certificate.subject and host.strip("[]").lower() not in map(
        str.lower, hosts
    ):
        return f"is for the host {', '.join(hosts)}, not {host}"
    return ""
