"""The requests of the Hugging Face hub that a download and a data set use, served from a folder on
loopback.
"""

import hashlib
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class MockHub:
    def __init__(self, folder, repository="gvecchio/StableMaterials"):
        self.repository = repository
        self.files = {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }
        self.files["pipeline.py"] = b"raise SystemExit('remote code ran')"
        self.revision = "1" * 40
        self.fetched = []  # (file, first byte) of each request.
        self.status = None  # Answer everything with this.
        self.refused = None  # Answer 403 for this file.
        self.token = None  # The only one that it takes. A private model needs it.
        self.is_private = False
        # By file, or "listing": what `deliver` does to each of the next requests for it.
        self.faults = {}
        self.stalled, self.closing = threading.Event(), threading.Event()
        self.server = ThreadingHTTPServer(
            ("127.0.0.1", 0), type("Handler", (Handler,), {"hub": self})
        )
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def next_fault(self, name):
        return self.faults[name].pop(0) if self.faults.get(name) else None

    def listing(self):
        siblings = []
        for name, data in self.files.items():
            entry = {
                "rfilename": name,
                "size": len(data),
                "blobId": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest(),
            }
            if name.endswith(".safetensors"):
                lfs = {
                    "sha256": hashlib.sha256(data).hexdigest(),
                    "size": len(data),
                    "pointerSize": 134,
                }
                entry |= {"lfs": lfs, "blobId": "0" * 40}
            siblings.append(entry)
        return {
            "id": self.repository,
            "sha": self.revision,
            "cardData": {"license": "openrail"},
            "siblings": siblings,
        }


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.hub, self.path.partition("?")[0]
        name = path.removeprefix(f"/{hub.repository}/resolve/{hub.revision}/")
        name = name.removeprefix(f"/datasets/{hub.repository}/resolve/main/")
        welcome = [f"Bearer {hub.token}"] if hub.is_private else [f"Bearer {hub.token}", None]
        if hub.token and self.headers["Authorization"] not in welcome:
            self.answer(401, b"{}")
        elif hub.status or name == hub.refused:
            self.answer(hub.status or 403, b"{}")
        elif path == f"/api/datasets/{hub.repository}/tree/main":
            tree = [
                {"type": "file", "path": file, "size": len(data), "oid": "0" * 40}
                for file, data in hub.files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif self.command == "HEAD":
            facts = {
                "Content-Length": len(hub.files[name]),
                "ETag": '"0"',
                "X-Repo-Commit": hub.revision,
            }
            self.answer(200, b"", facts)
        elif path == f"/api/models/{hub.repository}":
            self.deliver(200, json.dumps(hub.listing()).encode(), {}, hub.next_fault("listing"))
        elif name in hub.files and name.endswith(".safetensors"):
            # The hub hands large files over to a CDN.
            self.answer(302, b"", {"Location": f"{hub.url}/cdn/{name}"})
        elif name.removeprefix("/cdn/") in hub.files:
            self.send_file(name.removeprefix("/cdn/"))
        else:
            self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def send_file(self, name):
        data, fault = self.hub.files[name], self.hub.next_fault(name)
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        self.hub.fetched.append((name, start))
        if start and fault != "no range":
            self.deliver(
                206,
                data[start:],
                {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"},
                fault,
            )
        else:
            self.deliver(200, data, {}, fault)

    def deliver(self, status, body, headers, fault):
        match fault:
            case int():
                self.answer(fault, b"{}")
            case dict():
                self.answer(429, b"{}", fault)
            case "wrong byte":
                self.answer(status, body[:-1] + bytes([body[-1] ^ 1]), headers)
            case "sign-in page":
                self.answer(
                    200, b"<html>Welcome to the hotel</html>", {"Content-Type": "text/html"}
                )
            case "too long":
                self.answer(status, body * 2, {**headers, "Content-Length": None})
            case "cut" | "stall":
                self.answer(status, body, headers, share=0.5)
            case "hang up" | "silence":
                pass
            case _:
                self.answer(status, body, headers)
        if fault in ("stall", "silence"):
            self.hub.stalled.set()
            self.hub.closing.wait(60)

    def answer(self, status, body, headers=None, share=1):
        self.send_response(status)
        for header, value in {"Content-Length": len(body), **(headers or {})}.items():
            if value is not None:
                self.send_header(header, value)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(body[: int(len(body) * share)])

    def log_message(self, *_):
        pass
