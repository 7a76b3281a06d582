import shutil
from datetime import timedelta

import pytest
from asyncua import ua
from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key
from pydantic import ValidationError

from cmkit import CmkitError, now
from cmkit_plugins.opcua import trust
from cmkit_plugins.opcua.config import OpcuaConfig
from support.live import Host, make_certificate
from support.opcua import Cable, asyncua_server, fingerprint, tag


def host(server, folder, **options):
    return Host("opcua", {"url": server.url, **options}, [tag("flow")], folder=folder)


def refusal(server, folder, **options):
    with pytest.raises(CmkitError) as caught, host(server, folder, **options):
        pass
    return str(caught.value)


def load(pem):
    return x509.load_pem_x509_certificate(pem.read_bytes())


def revocation(ca, pem):
    entry = x509.RevokedCertificateBuilder(load(pem).serial_number, now()).build()
    builder = x509.CertificateRevocationListBuilder().issuer_name(load(ca).subject)
    builder = builder.last_update(now()).next_update(now() + timedelta(1))
    key = load_pem_private_key(ca.with_suffix(".key").read_bytes(), None)
    return builder.add_revoked_certificate(entry).sign(key, SHA256())


def test_every_certificate_of_a_bundle_and_every_revocation_list_counts(tmp_path):
    root, other = (make_certificate(tmp_path, name, f"DNS:{name}") for name in ("root", "other"))
    ca = make_certificate(tmp_path, "ca", "DNS:ca", root)
    plc = make_certificate(tmp_path, "plc", "DNS:plc", ca)
    folder = tmp_path / "trusted"
    for part in "certs", "crl":
        (folder / part).mkdir(parents=True)
    (folder / "certs/all.crt").write_bytes(b"".join(p.read_bytes() for p in (other, root, ca)))
    foreign, own = (revocation(by, plc).public_bytes(Encoding.PEM) for by in (other, ca))
    for name, content, problem in [
        ("crl/other.crl", foreign, ""),
        ("crl/both.pem", foreign + own, "is revoked"),
        ("CA.CRL", revocation(ca, plc).public_bytes(Encoding.DER), "is revoked"),
        (
            "crl/root.der",
            revocation(root, ca).public_bytes(Encoding.DER),
            "comes from a CA that is revoked",
        ),
    ]:
        (folder / name).write_bytes(content)
        assert trust.objection(load(plc), folder) == problem
        (folder / name).unlink()
    for broken in b"", own[:-100]:
        (folder / "crl/ca.crl").write_bytes(broken)
        with pytest.raises(CmkitError, match=r"ca\.crl is not"):
            trust.objection(load(plc), folder)


def test_an_unknown_or_changed_certificate_is_refused_with_its_fingerprint(server, tmp_path):
    advice = f'fingerprint = "{fingerprint(server.certificate)}"'
    assert advice in refusal(server, tmp_path)
    changed = refusal(server, tmp_path, fingerprint="ab" * 32)
    assert advice in changed
    assert "ab" * 32 in changed


@pytest.mark.parametrize("security", ["encrypt", "sign"])
def test_a_pinned_server_is_read_with_a_certificate_that_is_made_once(server, tmp_path, security):
    options = {"fingerprint": fingerprint(server.certificate), "security": security}
    with Cable(server.port) as cable, host(cable, tmp_path, **options) as mine:
        made = (tmp_path / "client.der").read_bytes()
        cable.cut()
        mine.read_until_lost()
        mine.reopen()
        mine.read_until(lambda: mine.samples)
        assert server.call("usage")["sessions"] == 1
        mine.reopen()
    assert (tmp_path / "client.der").read_bytes() == made
    assert (tmp_path / "client-key.pem").stat().st_mode & 0o077 == 0


def test_a_login_is_checked(server, tmp_path):
    login = {"fingerprint": fingerprint(server.certificate), "username": "me"}
    with host(server, tmp_path, password="hunter2", **login) as mine:
        mine.read_until(lambda: mine.samples)
    message = refusal(server, tmp_path, password="hunter3", **login)
    assert "refused the login of me: BadUserAccessDenied" in message
    assert "hunter" not in message
    assert server.call("usage")["sessions"] == 0


def test_a_folder_of_trusted_certificates(server, tmp_path):
    (trusted := tmp_path / "trusted").mkdir()
    assert "there is no certificate in" in refusal(server, tmp_path, trusted=trusted)
    shutil.copy(make_certificate(tmp_path, "stranger", "DNS:stranger"), trusted)
    assert "is not trusted by" in refusal(server, tmp_path, trusted=trusted)
    shutil.copy(server.certificate, trusted)
    with host(server, tmp_path, trusted=trusted) as mine:
        mine.read_until(lambda: mine.samples)


def test_a_client_uri_that_is_not_in_the_certificate_shows_both(server, tmp_path):
    pem = make_certificate(tmp_path, "mine", "URI:urn:in-certificate")
    own = {
        "certificate": pem,
        "private_key": pem.with_suffix(".key"),
        "application_uri": "urn:in-config",
    }
    message = refusal(server, tmp_path, **own)
    assert "urn:in-config" in message
    assert "urn:in-certificate" in message


def test_ones_own_certificate_is_read_whatever_its_name_and_a_wrong_file_is_named(server, tmp_path):
    pem = make_certificate(tmp_path, "mine", "URI:urn:mine")
    stranger = make_certificate(tmp_path, "other", "URI:urn:other").with_suffix(".key")
    own = {"certificate": shutil.copy(pem, tmp_path / "mine.crt")}
    own["fingerprint"] = fingerprint(server.certificate)
    with host(server, tmp_path, private_key=pem.with_suffix(".key"), **own) as mine:
        mine.read_until(lambda: mine.samples)
    assert "mine.pem is not an unencrypted" in refusal(server, tmp_path, private_key=pem, **own)
    assert "other.key is not the key" in refusal(server, tmp_path, private_key=stranger, **own)


def test_a_cas_word_counts_only_for_the_right_host_and_uri(tmp_path):
    (trusted := tmp_path / "trusted").mkdir()
    ca = make_certificate(tmp_path, "ca", "DNS:ca")
    shutil.copy(ca, trusted)
    pem = make_certificate(tmp_path, "plc", "URI:urn:plc,IP:127.0.0.1", ca)

    def set_up(server):
        server.tloop.post(server.aio_obj.set_application_uri("urn:plc"))
        server.load_certificate(pem)
        server.load_private_key(shutil.copy(pem.with_suffix(".key"), tmp_path / "key.pem"))
        server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])

    with asyncua_server(set_up) as server:
        with host(server, tmp_path, trusted=trusted):
            pass
        (trusted / "crl").mkdir()
        (trusted / "crl/ca.crl").write_bytes(revocation(ca, pem).public_bytes(Encoding.DER))
        assert "is revoked" in refusal(server, tmp_path, trusted=trusted)
        shutil.rmtree(trusted / "crl")
        elsewhere = server.url.replace("127.0.0.1", "localhost")
        assert "not localhost" in refusal(server, tmp_path, trusted=trusted, url=elsewhere)
        for less in "sign", "none":
            assert 'only "encrypt" (Basic256Sha256)' in refusal(server, tmp_path, security=less)
        for endpoint in server.aio_obj.iserver.endpoints:
            endpoint.Server.ApplicationUri = "urn:renamed"
        message = refusal(server, tmp_path, trusted=trusted)
        assert "is for urn:plc, but the server is urn:renamed" in message


@pytest.mark.parametrize(
    "wrong",
    [
        {"url": "opc.tcp://me:hunter2@127.0.0.1"},
        {"security": "none", "username": "me", "password": "hunter2"},
        {"security": "sign", "username": "me", "password": "hunter2"},
        {"security": "none", "fingerprint": "ab" * 32},
        {"fingerprint": "abc"},
    ],
)
def test_an_unsafe_config_is_refused_before_connecting(wrong):
    with pytest.raises(ValidationError) as caught:
        OpcuaConfig.model_validate({"url": "opc.tcp://127.0.0.1", **wrong})
    assert "hunter2" not in str(caught.value)
