"""A server on another machine, in a thread, and certificates for it and for the router."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def certificate(folder, names="DNS:localhost"):
    """Make a self-signed certificate, and return its file and its key's."""
    folder.mkdir(parents=True, exist_ok=True)
    files = folder / "cert.pem", folder / "key.pem"
    words = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    more = ["-addext", f"subjectAltName={names}", "-out", files[0], "-keyout", files[1]]
    subprocess.run([*words.split(), *more], check=True, capture_output=True)
    return files


class Elsewhere(ThreadingHTTPServer):
    """It lists `models`, keeps each POST in `requests`, and answers with its own name."""

    request_queue_size = 128  # past it a connection waits a second, and a pool goes elsewhere

    def __init__(self, name, models=("org/far",), key=None, tls=None, base="/v1"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.name, self.key, self.base = name, key, base
        self.models = [{"id": model, "max_model_len": 4096} for model in models]
        self.requests, self.responses, self.engine = [], set(), 200
        self.error = None
        """The status, message and headers with which it answers every POST."""
        self.may_answer = threading.Event()
        self.may_answer.set()
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self.server_port}{base}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *_):
        pass  # such as a router that hangs up

    def stop(self):
        self.may_answer.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, route = self.server, self.path.removeprefix(self.server.base)
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            self.reply({}, 401)
        elif self.path.startswith("/health_generate"):
            self.reply({}, server.engine)
        elif self.path == f"{server.base}/models":
            self.reply({"data": server.models})
        else:
            self.reply({}, 200 if route.removeprefix("/responses/") in server.responses else 404)

    def do_POST(self):
        server, text = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        body, headers = json.loads(text), {k.lower(): v for k, v in self.headers.items()}
        server.requests.append({"path": self.path, "headers": headers, "body": body, "text": text})
        server.may_answer.wait()
        if server.error:
            status, message, headers = server.error
            return self.reply({"error": {"message": message}}, status, headers=headers)
        if body.get("stream"):
            choice = {"index": 0, "delta": {"content": server.name}, "finish_reason": "stop"}
            return self.reply({"choices": [choice]}, frame="data: %s\n\ndata: [DONE]\n\n")
        server.responses.add(made := f"resp_{server.name}{len(server.requests)}")
        return self.reply({"id": made, "by": server.name, "text": "x" * body.get("size", 0)})

    def reply(self, document, status=200, frame="%s", headers=()):
        body = (frame % json.dumps(document)).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
