"""The in-memory API server behind HTTP, on loopback. Pods are written a page at a time, and never change."""

import json
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Lock, Thread
from urllib.parse import parse_qsl, urlsplit

from benchmarks.eks_objects import node_of, pod_of
from zonal_ri.errors import KubernetesError
from zonal_ri.kube.client import _RESOURCES

_KINDS = {resource: kind for kind, (_, resource) in _RESOURCES.items()}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _serve(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        *above, last = url.path.split("/")
        kind, name = (_KINDS[last], None) if last in _KINDS else (_KINDS[above[-1]], last)
        namespace = above[above.index("namespaces") + 1] if "namespaces" in above else None
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        with suppress(ConnectionError):  # the client has ended
            if "watch" in query:
                self._watch(kind, int(query["resourceVersion"]), int(query["timeoutSeconds"]))
                return
            try:
                if self.command == "GET" and not name:
                    self._send(200, self._page(kind, query))
                else:
                    self._send(200, self._on_one(kind, name, namespace, body))
            except KubernetesError as error:
                self._send(error.status, {"message": str(error)})

    do_GET = do_POST = do_PUT = do_PATCH = _serve

    def _on_one(self, kind, name, namespace, body):
        store = self.server.store
        with self.server.lock:
            if self.command == "PATCH":
                return store.patch(kind, name, body)
            if body:
                return store.create(body) if self.command == "POST" else store.update(body)
            if found := store.get(kind, name, namespace):
                return found
        raise KubernetesError(f"{kind} {name} not found", 404)

    def _page(self, kind, query):
        with self.server.lock:
            items = (
                self.server.replicas
                if kind == "Pod"
                else self.server.store.list(kind, query.get("labelSelector"))
            )
            version = self.server.store.versions[kind]
        if node := query.get("fieldSelector", "").removeprefix("spec.nodeName="):
            items = [replica for replica in items if node_of(replica) == node]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        metadata = {"resourceVersion": str(version), "continue": str(end) if end < len(items) else ""}
        page = items[start:end]
        return {"metadata": metadata, "items": list(map(pod_of, page)) if kind == "Pod" else page}

    def _watch(self, kind, version, seconds):
        """It sends each object that is created or changed. Nothing is deleted here."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        store = self.server.store
        ends = time.monotonic() + seconds
        while time.monotonic() < ends:
            time.sleep(0.2)
            with self.server.lock:
                found = store.list(kind) if store.versions[kind] > version else []
            changed = {int(each["metadata"]["resourceVersion"]): each for each in found}
            for later in sorted(each for each in changed if each > version):
                line = json.dumps({"type": "MODIFIED", "object": changed[later]}).encode() + b"\n"
                self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
                version = later
        self.wfile.write(b"0\r\n\r\n")

    def _send(self, status, answer):
        data = json.dumps(answer, separators=(",", ":")).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def paging_server(store, replicas, folder):
    """Gives the path of a kubeconfig for it, and the lock that a write to `store` must hold."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.store, server.replicas, server.lock = store, replicas, Lock()
        config = {
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "u", "user": {"token": "none"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (path := folder / "kubeconfig").write_text(json.dumps(config))
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield str(path), server.lock
        finally:
            server.shutdown()
