import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, AnyUrl, Field, SecretStr, UrlConstraints, model_validator

from cmkit import ConfigPath, Options, Seconds


def _plain_fingerprint(text: str) -> str:
    digits = re.sub("[: ]", "", text).lower()
    if not re.fullmatch("[0-9a-f]{64}", digits):
        raise ValueError("give the 64 hex digits of a SHA-256, not a SHA-1 thumbprint of 40")
    return digits


Fingerprint = Annotated[str, AfterValidator(_plain_fingerprint)]
Url = Annotated[
    AnyUrl, UrlConstraints(allowed_schemes=["opc.tcp"], host_required=True, default_port=4840)
]


class OpcuaConfig(Options):
    url: Url
    """opc.tcp://host:4840"""
    security: Literal["encrypt", "sign", "none"] = "encrypt"
    """Signed and encrypted, only signed, or neither. cmkit never settles for less than this."""
    fingerprint: Fingerprint | None = None
    """The SHA-256 of the one server certificate to accept. `cmkit check` prints it."""
    trusted: ConfigPath | None = None
    """Instead: a folder of server or CA certificates, with revocation lists in `crl/`."""
    certificate: ConfigPath | None = None
    """The client certificate (.der or .pem). By default cmkit makes one in the state folder."""
    private_key: ConfigPath | None = None
    """The key of `certificate`."""
    application_uri: str | None = None
    """The client's name to the server. It must be in the certificate, from which it defaults."""
    username: str | None = None
    """The login; anonymous when absent."""
    password: SecretStr | None = None
    """Its password. Write "${NAME}" to take it from the environment."""
    allow_plain_login: bool = False
    """Send the password even though `security` is not "encrypt"."""
    poll: bool = False
    """Read the nodes again and again, for servers whose subscriptions are missing or poor."""
    sampling: Seconds | None = None
    """How often nodes are sampled: by default twice a period. 0 asks for every change."""
    interval: Annotated[Seconds, Field(gt=0, le=5)] = 0.25
    """How often the server sends what it has sampled."""
    history: Seconds = 30 * 86400
    """How far back the server's history is read, to learn or to fill an outage. 0 for never."""
    clock: Literal["source", "arrival"] = "source"
    """Whose time a value gets. Choose "arrival" for a server whose clock cannot be set right."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "@" in str(self.url):
            raise ValueError("give the login as username and password, not in the url")
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        if self.password and self.security != "encrypt" and not self.allow_plain_login:
            raise ValueError("the password could be read on the way; see allow_plain_login")
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("give both certificate and private_key, or neither")
        if self.security == "none" and (self.fingerprint or self.trusted):
            raise ValueError('with security = "none" the server\'s certificate cannot be checked')
        if self.fingerprint and self.trusted:
            raise ValueError("give either fingerprint or trusted")
        return self

    def sampling_for(self, period: float | None) -> float:
        return (period or 1.0) / 2 if self.sampling is None else self.sampling


class OpcuaServerConfig(Options):
    url: Url = AnyUrl("opc.tcp://127.0.0.1:4840")
    """Where to listen. For other machines, give the address by which they reach this one."""
    security: Literal["encrypt", "none"] = "encrypt"
    """Signed and encrypted, for trusted clients only; or open to anyone who can reach the port."""
    trusted: ConfigPath | None = None
    """A folder of client or CA certificates. By default `trusted` in the sink's state folder."""
    certificate: ConfigPath | None = None
    """The server certificate (.der or .pem). By default cmkit makes one in the state folder."""
    private_key: ConfigPath | None = None
    """The key of `certificate`."""
    username: str | None = None
    """A login that trusted clients must give as well."""
    password: SecretStr | None = None
    """Its password. Write "${NAME}" to take it from the environment."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "@" in str(self.url):
            raise ValueError("give the login as username and password, not in the url")
        if bool(self.username) != bool(self.password):
            raise ValueError("give both username and password, or neither")
        if (self.certificate is None) != (self.private_key is None):
            raise ValueError("give both certificate and private_key, or neither")
        if self.security == "none" and (self.trusted or self.certificate or self.password):
            raise ValueError('with security = "none" neither certificates nor a login can be used')
        return self
