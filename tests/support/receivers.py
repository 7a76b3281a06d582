"""A web server and a mail server on loopback, which keep what they receive."""

import email
import email.policy
import json
import socketserver
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler


class Web(BaseHTTPRequestHandler):
    """Answers `server.status`, which may be a function of the body, and `server.answer`."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.status(body) if callable(self.server.status) else self.server.status
        self.server.received.append((self.headers, body))
        self.send_response(status, self.path)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(self.server.answer)

    def log_message(self, *what):
        pass


class Mail(socketserver.StreamRequestHandler):
    """Refuses the addresses in `server.dead`. A mail's `recipients` are those of its envelope."""

    def handle(self):
        self.wfile.write(b"220 hello\r\n")
        recipients = []
        for line in self.rfile:
            verb, reply = line[:4].upper(), b"250 ok\r\n"
            if verb == b"RCPT":
                if (address := line.decode().strip().split("<")[1][:-1]) in self.server.dead:
                    reply = b"550 no such user\r\n"
                else:
                    recipients.append(address)
            elif verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                text = b"".join(iter(self.rfile.readline, b".\r\n"))
                mail = email.message_from_bytes(text, policy=email.policy.default)
                mail.recipients, recipients = recipients, []
                self.server.received.append(mail)
            self.wfile.write(b"221 bye\r\n" if verb == b"QUIT" else reply)


@contextmanager
def serving(handler, status=200, certificate=None):
    with socketserver.TCPServer(("127.0.0.1", 0), handler) as server:
        server.received, server.status, server.answer, server.dead = [], status, b"", set()
        server.address = f"127.0.0.1:{server.server_address[1]}"
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
