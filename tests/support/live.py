"""Drive a live source as the daemon does, and see what came out."""

import socket
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import pytest

from cmkit import Receipt, SourceContext
from cmkit.registry import Registry
from support.common import program

NODE_FOLDER = Path(__file__).parents[1] / "node"


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def node(script):
    """The command that runs one of the scripts in tests/node."""
    if not (NODE_FOLDER / "node_modules").is_dir():
        pytest.skip("run `npm install` in tests/node")
    return [program("node"), str(NODE_FOLDER / script)]


def make_certificate(folder, name, alternative_names, issuer=None):
    """Write name.pem and name.key, self-signed or signed by the issuer made before."""
    pem, key = folder / f"{name}.pem", folder / f"{name}.key"
    command = [program("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={alternative_names}"]
    usage = "digitalSignature,nonRepudiation,keyEncipherment,dataEncipherment,keyCertSign"
    command += ["-addext", f"keyUsage={usage}", "-addext", "extendedKeyUsage=serverAuth,clientAuth"]
    if issuer:
        command += ["-CA", issuer, "-CAkey", issuer.with_suffix(".key")]
    subprocess.run([*command, "-out", pem, "-keyout", key], check=True, capture_output=True)
    return pem


class Host:
    """`samples[tag]` collects (time in ns, value) for all but absent and bad values."""

    def __init__(self, kind, options, tags=(), period=1.0, **context):
        context.setdefault("assets", [tuple(tags)])
        self.context = SourceContext(tags=dict.fromkeys(tags, period), **context)
        plugin = Registry.installed().load("source", kind)
        self.source = plugin(plugin.config_class().model_validate(options), self.context)
        self.samples = defaultdict(list)
        self.receipts = []
        self.confirming = True

    def __enter__(self):
        try:
            self.source.open()
        except BaseException:
            self.source.close()
            raise
        return self

    def __exit__(self, *error):
        self.source.close()

    def reopen(self):
        self.source.close()
        self.source.open()

    def values(self, tag):
        return [value for _, value in self.samples[tag]]

    def times(self, tag):
        return [time for time, _ in self.samples[tag]]

    def read(self):
        for item in self.source.read(0.05):
            if isinstance(item, Receipt):
                self.receipts.append(item)
                if self.confirming:
                    item.confirm()
                continue
            for tag, column in zip(item.tags, item.values.T.tolist(), strict=True):
                pairs = zip(item.times.tolist(), column, strict=True)
                self.samples[tag] += [(time, value) for time, value in pairs if value == value]

    def read_until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, (self.context.problems, self.context.counts)
            self.read()

    def read_for(self, seconds):
        end = time.monotonic() + seconds
        self.read_until(lambda: time.monotonic() > end)

    def read_until_lost(self):
        """Return the error with which the source gave up."""
        with pytest.raises(Exception) as caught:
            self.read_until(lambda: False)
        assert not isinstance(caught.value, AssertionError), "the loss went unnoticed"
        return caught.value
