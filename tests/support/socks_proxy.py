"""A SOCKS 5 proxy on loopback, which leads to one server whatever it is asked for."""

import select
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer


class Relay(BaseRequestHandler):
    def handle(self):
        client = self.request
        client.recv(300)
        client.sendall(b"\x05\x00")  # No password.
        client.recv(300)
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))  # Connected.
        self.server.connections += 1
        with socket.create_connection(self.server.target) as target, suppress(ConnectionError):
            other_end = {client: target, target: client}
            while True:
                ready = select.select(other_end, [], [])[0][0]
                if not (data := ready.recv(2**16)):
                    return
                other_end[ready].sendall(data)


class SocksProxy(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target
        self.port = self.server_address[1]
        self.connections = 0
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
