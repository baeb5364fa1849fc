"""The requests of the Hugging Face hub that a download and a data set use, served from a folder on loopback."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REVISION = "1" * 40


class MockHub:
    def __init__(self, folder, repository="gvecchio/StableMaterials"):
        self.repository = repository
        self.files = {
            path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
        }
        self.files["pipeline.py"] = b"raise SystemExit('remote code ran')"
        self.fetched = []  # (file, first byte) of each request.
        self.status = None  # Answer everything with this.
        self.refused = None  # Answer 403 for this file.
        self.corrupt = None  # Send this file with a wrong byte.
        self.stall = None  # Send 60% of this file, set `stalled`, and wait.
        self.cut = None  # Send half of this file once, and hang up.
        self.stalled, self.closing = threading.Event(), threading.Event()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (Handler,), {"hub": self}))
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def listing(self):
        siblings = []
        for name, data in self.files.items():
            entry = {
                "rfilename": name,
                "size": len(data),
                "blobId": hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest(),
            }
            if name.endswith(".safetensors"):
                lfs = {"sha256": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
                entry |= {"lfs": lfs, "blobId": "0" * 40}
            siblings.append(entry)
        return {"id": self.repository, "sha": REVISION, "cardData": {"license": "openrail"}, "siblings": siblings}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.hub, self.path.partition("?")[0]
        name = path.removeprefix(f"/{hub.repository}/resolve/{REVISION}/")
        name = name.removeprefix(f"/datasets/{hub.repository}/resolve/main/")
        if hub.status or name == hub.refused:
            self.answer(hub.status or 403, b"{}")
        elif path == f"/api/datasets/{hub.repository}/tree/main":
            tree = [
                {"type": "file", "path": file, "size": len(data), "oid": "0" * 40} for file, data in hub.files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif self.command == "HEAD":
            facts = {"Content-Length": len(hub.files[name]), "ETag": '"0"', "X-Repo-Commit": REVISION}
            self.answer(200, b"", facts)
        elif path == f"/api/models/{hub.repository}":
            self.answer(200, json.dumps(hub.listing()).encode())
        elif name in hub.files and name.endswith(".safetensors"):  # The hub hands large files over to a CDN.
            self.answer(302, b"", {"Location": f"{hub.url}/cdn/{name}"})
        elif name.removeprefix("/cdn/") in hub.files:
            self.send_file(name.removeprefix("/cdn/"))
        else:
            self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def send_file(self, name):
        hub, data = self.hub, self.hub.files[name]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])
        hub.fetched.append((name, start))
        if name == hub.corrupt:
            data = data[:-1] + bytes([data[-1] ^ 1])
        share = 0.6 if name == hub.stall else 0.5 if name == hub.cut else 1
        headers = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if start else {}
        self.answer(206 if start else 200, data[start:], headers, share)
        if name == hub.cut:
            hub.cut = None
        if name == hub.stall:
            hub.stalled.set()
            hub.closing.wait(60)

    def answer(self, status, body, headers=None, share=1):
        self.send_response(status)
        for header, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(header, value)
        self.end_headers()
        self.wfile.write(body[: int(len(body) * share)])

    def log_message(self, *_):
        pass
