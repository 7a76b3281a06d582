"""The TLS settings of every plugin that connects to a server."""

import ssl
from pathlib import Path

from cmkit.errors import CmkitError


def tls_context(
    ca: Path | None = None, certificate: Path | None = None, private_key: Path | None = None
) -> ssl.SSLContext:
    """A client context that checks the server's chain and host name, alike on every Python.

    ca: PEM certificates to trust instead of the system's. certificate: the client's own, as PEM.
    """
    files = [ca]  # ssl's own errors name none
    try:
        context = ssl.create_default_context(cafile=ca)
        if certificate:
            files = [certificate, private_key]
            context.load_cert_chain(certificate, private_key, password="")
    except OSError as error:
        names = " and ".join(str(file) for file in files if file)
        raise CmkitError(f"cannot use {names} (as PEM, unencrypted): {error}") from error
    # Python 3.13 turned both on. The first refuses a CA without a key-usage extension, which is
    # what openssl makes by default. The second lets `ca` be an intermediate authority.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
