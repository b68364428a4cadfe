import io
import json
import os
from xml.sax.saxutils import escape

import pytest
from werkzeug import Request, Response

from tests.doctor.installs import Cluster
from zonal_ri import aws

_clients = {}


@pytest.fixture(autouse=True)
def _lasting_clients(monkeypatch):
    """Making clients would be most of these tests' time. One is kept for as long as its settings are."""

    def client(service, config, *, region=None, session=None, **keys):
        settings = sorted((name, text) for name, text in os.environ.items() if name.startswith("AWS_"))
        key = repr((service, region, keys, settings))
        if key not in _clients:
            _clients[key] = make(service, config, region=region, session=session, **keys)
        return _clients[key]

    make = aws.client
    monkeypatch.setattr(aws, "client", client)


@pytest.fixture
def stack(world):
    world.pipeline.show_as_a_stack()
    return world


@pytest.fixture
def cluster(world, monkeypatch):
    return Cluster(world, monkeypatch)


@pytest.fixture
def gate(sandbox, monkeypatch):
    """Stands before the sandbox, as IAM does. It lists each call, and refuses those that `refused` picks."""

    class Gate:
        code = "AccessDeniedException"

        def __init__(self):
            self.calls = []

        def refused(self, operation, body):
            return False

    def serve(environ, start_response):
        request = Request(environ)
        body = request.get_data()
        operation = request.headers.get("X-Amz-Target", "").rpartition(".")[2]
        is_json = bool(operation) or "Action" not in request.values
        operation = operation or request.values.get("Action") or f"{request.method} {request.path}"
        gate.calls.append(operation)
        if not gate.refused(operation, body.decode()):
            environ["wsgi.input"] = io.BytesIO(body)
            return inner(environ, start_response)
        error = f"<Error><Code>{escape(gate.code)}</Code><Message>no</Message></Error>"
        if is_json:
            fault = json.dumps({"__type": gate.code})
        elif "/ec2/" in request.headers["Authorization"]:
            fault = f"<Response><Errors>{error}</Errors></Response>"
        else:
            fault = f"<ErrorResponse>{error}</ErrorResponse>"
        return Response(fault, 400)(environ, start_response)

    gate = Gate()
    inner = sandbox._server.app
    monkeypatch.setattr(sandbox._server, "app", serve)
    return gate
