"""The `opcua-server` sink, as node-opcua's client sees it."""

import shutil
from contextlib import closing, contextmanager

import pytest
from asyncua import ua
from asyncua.sync import Client
from pydantic import ValidationError

from cmkit import CmkitError, Condition
from cmkit.registry import Registry
from cmkit.testing import check_sink
from cmkit_plugins.opcua import server as state_server
from cmkit_plugins.opcua.config import OpcuaServerConfig
from support.common import free_port, wait_for
from support.live import Host, make_certificate
from support.opcua import NodeClient, fingerprint, tag

ODD = "hall/Süd;s=1"
ALARM = Condition("pump", "alarm", 3.2, 1.0, "danger", "vibration", "pump: vibration 4.8")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with NodeClient(tmp_path_factory.mktemp("client")) as client:
        yield client


def sink(url, **options):
    return Registry.installed().create("sink", "opcua-server", {"url": url, **options})


@contextmanager
def serving(folder, **options):
    url = f"opc.tcp://127.0.0.1:{free_port()}"
    with closing(sink(url, **options).create_display()) as display:
        display.open(folder)
        display.show([ALARM, Condition(ODD, "learning")])
        yield display, url


def trust_rejected(folder):
    (rejected,) = (folder / "rejected").iterdir()
    shutil.move(rejected, folder / "trusted")


def test_only_a_trusted_client_reads_and_none_writes(client, tmp_path, caplog, monkeypatch):
    with serving(tmp_path) as (_, url):
        assert "BadCertificateUntrusted" in client.call("connect", url=url)
        assert f"move {tmp_path}/rejected/" in caplog.text
        trust_rejected(tmp_path)
        for less in {"mode": "None", "policy": "None"}, {"mode": "Sign"}:
            assert client.call("connect", url=url, **less).startswith("refused")
        # A client that asks for a session on the plain channel, which is meant for discovery.
        monkeypatch.setattr(
            "asyncua.Client.find_endpoint", staticmethod(lambda found, *_: found[0])
        )
        with pytest.raises(ua.UaStatusCodeError, match="BadSecurityPolicyRejected"), Client(url):
            pass
        assert client.call("connect", url=url) == "connected"
        assert "BadUserAccessDenied" in client.call("write", name="pump.state", value="normal")
        found = client.call("browse")
    assert found["pump"] == {
        "state": "alarm",
        "severity": "danger",
        "level": 3,
        "score": 3.2,
        "limit": 1,
        "signal": "vibration",
        "message": "pump: vibration 4.8",
        "muted": False,
    }
    assert [found[ODD][name] for name in ("severity", "level", "score")] == [
        "",
        0,
        {"bad": "BadNoData"},
    ]
    assert (tmp_path / "server-key.pem").stat().st_mode & 0o077 == 0


def test_a_subscriber_sees_changes_and_bad_quality_while_they_are_stale(
    client, tmp_path, monkeypatch
):
    def then(conditions, seen):
        display.show(conditions)
        wait_for(lambda: client.call("changes")[-1:] == [seen])

    with serving(tmp_path, security="none") as (display, url):
        assert client.call("connect", url=url, mode="None", policy="None") == "connected"
        assert "BadUserAccessDenied" in client.call("write", name="pump.state", value="normal")
        client.call("subscribe", name="pump.state")
        then([ALARM], "alarm")
        with monkeypatch.context() as patch:
            patch.setattr(state_server, "STALE", 0.1)
            then([ALARM], {"bad": "BadNoCommunication"})
        then([ALARM], "alarm")
        then([Condition("pump", "normal")], "normal")
        then([], {"bad": "BadOutOfService"})
        second = sink(url, security="none").create_display()
        with closing(second), pytest.raises(CmkitError, match=r"cannot listen .*already in use"):
            second.open(tmp_path)


def test_ones_own_certificate_and_a_login(client, tmp_path):
    pem = make_certificate(tmp_path, "box", "URI:urn:box,IP:127.0.0.1")
    own = {"certificate": pem, "private_key": pem.with_suffix(".key")}
    login = {"username": "scada", "password": "hünter2"}
    with serving(tmp_path, **own, **login) as (_, url):
        right, wrong = ({"userName": "scada", "password": word} for word in ("hünter2", "hunter2"))
        assert "Untrusted" in client.call("connect", url=url, login=right)
        trust_rejected(tmp_path)
        assert client.call("connect", url=url).startswith("refused")
        assert "BadUserAccessDenied" in client.call("connect", url=url, login=wrong)
        assert client.call("connect", url=url, login=right) == "connected"

        options = {"url": url, "fingerprint": fingerprint(pem), **login}
        cmkit = Host("opcua", options, [tag("pump.level", state_server.NAMESPACE)], folder=tmp_path)
        with pytest.raises(CmkitError, match="Untrusted"), cmkit:
            pass
        trust_rejected(tmp_path)
        with cmkit:
            token = cmkit.source._session.client.uaclient.protocol.authentication_token
            assert len(token.Identifier) == 32
    with pytest.raises(CmkitError, match="not an unencrypted private key"):
        sink(url, certificate=pem, private_key=pem).open()


def test_the_contract_is_kept():
    check_sink(sink(f"opc.tcp://127.0.0.1:{free_port()}"))


@pytest.mark.parametrize(
    "wrong",
    [
        {"security": "none", "username": "me", "password": "hunter2"},
        {"security": "none", "trusted": "clients"},
        {"username": "me"},
        {"url": "opc.tcp://me:hunter2@127.0.0.1"},
    ],
)
def test_a_config_that_only_looks_safe_is_refused(wrong):
    with pytest.raises(ValidationError) as caught:
        OpcuaServerConfig.model_validate(wrong)
    assert "hunter2" not in str(caught.value)
