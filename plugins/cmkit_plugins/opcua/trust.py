"""A folder of trusted certificates and revocation lists, as in OPC UA Part 12, F.1.

asyncua's own loader skips files named *.crl and all but the first certificate of a bundle.
"""

import re
from pathlib import Path

from asyncua.crypto.truststore import TrustStore
from cryptography import x509
from cryptography.x509.verification import Store, VerificationError

from cmkit import CmkitError, now

_SUFFIXES = ".der", ".pem", ".crt", ".cer", ".crl"


def objection(certificate: x509.Certificate, folder: Path) -> str:
    """Why the folder does not vouch for the certificate. Empty if it does."""
    if not certificate.not_valid_before_utc <= now() <= certificate.not_valid_after_utc:
        return "has expired or is not valid yet"
    trusted, lists = _load(folder)
    if not trusted:
        return f"is not trusted, as there is no certificate in {folder}"
    policy = TrustStore([], []).policy_builder.store(Store(trusted))
    try:
        policy.build_client_verifier().verify(certificate, [])
    except VerificationError:
        return f"is not trusted by those in {folder}"
    for link in _chain(certificate, trusted):
        for revoked in (each for each in lists if each.issuer == link.issuer):
            if revoked.get_revoked_certificate_by_serial_number(link.serial_number) is not None:
                return "is revoked" if link == certificate else "comes from a CA that is revoked"
    return ""


def _chain(
    certificate: x509.Certificate, trusted: list[x509.Certificate]
) -> list[x509.Certificate]:
    """The certificate and every CA above it. Verification stops at the first that is trusted."""
    chain = [certificate]
    for link in chain:
        chain += [ca for ca in trusted if ca.subject == link.issuer and ca not in chain]
    return chain


def _load(folder: Path) -> tuple[list[x509.Certificate], list[x509.CertificateRevocationList]]:
    certificates, lists = list[x509.Certificate](), list[x509.CertificateRevocationList]()
    for path in sorted([*folder.glob("*"), *folder.glob("certs/*"), *folder.glob("crl/*")]):
        suffix = path.suffix.lower()
        if path.name.startswith(".") or suffix not in _SUFFIXES:
            continue
        content = path.read_bytes()
        try:
            if b"-----BEGIN" in content:  # a bundle may hold both kinds
                certificates += map(x509.load_pem_x509_certificate, _blocks(content, "CERTIFICATE"))
                lists += map(x509.load_pem_x509_crl, _blocks(content, "X509 CRL"))
            elif suffix == ".crl" or path.parent == folder / "crl":
                lists.append(x509.load_der_x509_crl(content))
            else:
                certificates.append(x509.load_der_x509_certificate(content))
        except ValueError as error:
            raise CmkitError(f"{path} is not a certificate or a revocation list") from error
    return certificates, lists


def _blocks(pem: bytes, label: str) -> list[bytes]:
    """Each runs up to the next, so that one that is cut short is refused rather than skipped."""
    blocks = re.split(b"(?=-----BEGIN )", pem)
    return [block for block in blocks if block.startswith(f"-----BEGIN {label}-".encode())]
