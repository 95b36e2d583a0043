"""moto's S3 server on loopback, behind a gate that records requests and can make them fail."""

import threading
import uuid
from contextlib import contextmanager, nullcontext

import boto3
from moto.server import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.wrappers import Request, Response

WRITER, READER, SECRET = "writer-key", "reader-key", "never-to-be-shown"


def refusal(status, code):
    # It repeats the secret, as a careless server might.
    return Response(f"<Error><Code>{code}</Code><Message>{code} for {SECRET}</Message></Error>", status)


class Quiet(WSGIRequestHandler):
    def log(self, *_):
        pass


class Server:
    def __init__(self):
        self.requests = []
        self.meddle = lambda request, answer: answer()
        self._moto = create_backend_app("s3")
        self._condition = threading.Lock()  # moto tests a condition and writes in two steps, where S3 takes one.
        self._http = make_server("127.0.0.1", 0, Request.application(self._gate), True, request_handler=Quiet)
        self.endpoint = f"http://127.0.0.1:{self._http.port}"
        self.client = boto3.client(
            "s3", "us-east-1", endpoint_url=self.endpoint, aws_access_key_id=WRITER, aws_secret_access_key=SECRET
        )

    @contextmanager
    def running(self):
        threading.Thread(target=self._http.serve_forever, daemon=True).start()
        try:
            yield self
        finally:
            self._http.shutdown()

    def options(self, key=WRITER):
        return {"endpoint_url": self.endpoint, "key": key, "secret": SECRET}

    def new_bucket(self):
        self.client.create_bucket(Bucket=(name := uuid.uuid4().hex))
        return name

    def _gate(self, request):
        def answer():
            with self._condition if "If-None-Match" in request.headers else nullcontext():
                return Response.from_app(self._moto, request.environ, buffered=True)

        self.requests.append((request.method, request.path))
        key = request.headers.get("Authorization", "").partition("Credential=")[2].partition("/")[0]
        if key not in (WRITER, READER):
            return refusal(403, "InvalidAccessKeyId")
        if key == READER and request.method not in ("GET", "HEAD"):
            return refusal(403, "AccessDenied")
        return self.meddle(request, answer)
