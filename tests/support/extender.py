"""A scheduler extender on loopback."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Extender:
    """Each verb is a function from the request to JSON, raw bytes or an HTTP status."""

    def __init__(self, tls=None, **verbs):
        self.verbs = verbs
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                verb = self.path.removeprefix("/prefix/")
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                requests.append((verb, request))
                answer = verbs[verb](request)
                body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
                with suppress(OSError):
                    self.send_response(answer if isinstance(answer, int) else 200)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}/prefix"

    def config(self, **fields):
        verbs = {f"{verb}Verb": verb for verb in self.verbs}
        return {"urlPrefix": self.url, "weight": 5, "httpTimeout": "60s"} | verbs | fields

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()


def offered(request):
    return request["NodeNames"] or [each["metadata"]["name"] for each in request["Nodes"]["items"]]


def only(*names):
    def answer(request):
        failed = {name: "not chosen" for name in offered(request) if name not in names}
        if request["NodeNames"]:
            passed = [name for name in offered(request) if name in names]
            return {"NodeNames": passed, "FailedNodes": failed}
        items = [each for each in request["Nodes"]["items"] if each["metadata"]["name"] in names]
        return {"Nodes": {"items": items}, "FailedNodes": failed}

    return answer


def prefer(name):
    return lambda request: [
        {"Host": each, "Score": 10 * (each == name)} for each in offered(request)
    ]
