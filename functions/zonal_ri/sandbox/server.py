"""One HTTP endpoint. DynamoDB, SQS, EventBridge and S3 are moto's, and the other services are our models."""

import json
import logging
import re
import socket
import sys
from collections.abc import Iterable, MutableMapping
from functools import cache
from threading import Lock, Thread
from typing import Any, Self

import boto3
from botocore.config import Config
from moto.backends import get_backend
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from zonal_ri.accounting.times import Clock
from zonal_ri.errors import InputError
from zonal_ri.sandbox import ec2_wire, network, operations, organization_wire, quick_moto
from zonal_ri.sandbox.ec2 import ACCOUNT, REGION
from zonal_ri.sandbox.organization import OrganizationModel

TABLE = "zonal-ri-sandbox"
_DEEPEST_RECURSION = 4_000
_MOTO_SERVICES: tuple[Any, ...] = ("dynamodb", "events", "sqs")
_SIGNATURE = re.compile(r"Credential=([^/]*)/\S*/([\w-]+)/aws4_request")
# These name the Karpenter that the system tests run, and no account.
_NOT_ABOUT_AWS = ("ZONAL_RI_KARPENTER", "ZONAL_RI_KARPENTER_CRDS")


def client_environment(url: str, region: str = REGION) -> dict[str, str]:
    """The settings that aim any AWS tool at a sandbox."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": region,
        "AWS_ACCESS_KEY_ID": "sandbox",
        "AWS_SECRET_ACCESS_KEY": "sandbox",
        "AWS_EC2_METADATA_DISABLED": "true",
        "ZONAL_RI_TABLE": TABLE,
    }


def isolate(environment: MutableMapping[str, str], null_file: str) -> None:
    """Put the user's AWS profile and credentials out of this process's reach."""
    for name in [name for name in environment if name.startswith(("AWS_", "ZONAL_RI_"))]:
        if name not in _NOT_ABOUT_AWS:
            del environment[name]
    environment.update(client_environment("http://127.0.0.1:1"))
    environment.update(AWS_CONFIG_FILE=null_file, AWS_SHARED_CREDENTIALS_FILE=null_file)


class Sandbox:
    """moto's state is global, so a process can hold one sandbox at a time."""

    def __init__(self, clock: Clock, host: str = "127.0.0.1", port: int = 0) -> None:
        try:
            listener = socket.create_server((host, port), backlog=256)
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        with listener:
            self._server = make_server(host, port, self._serve, threaded=True, fd=listener.fileno())
            self.url = f"http://{'127.0.0.1' if host == '0.0.0.0' else host}:{listener.getsockname()[1]}"
        # moto recurses over an expression's clauses, and a gang's write has hundreds.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_RECURSION))
        quick_moto.install()
        self._moto_apps = cache(create_backend_app)
        # moto's conditional writes are not atomic: without this, racing claims would over-grant.
        self._moto_lock = Lock()
        self._session = boto3.Session("sandbox", "sandbox")
        self._clients = cache(self._client)
        self._clock = clock

    def __enter__(self) -> Self:
        Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        self.reset(self._clock)
        return self

    def __exit__(self, *error: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def reset(self, clock: Clock, account: str = ACCOUNT, region: str = REGION) -> None:
        """An Organization of one empty account, with a ledger that has never been swept."""
        self.organization = OrganizationModel(clock, account)
        self.ec2 = self.organization.home.ec2
        self.ec2.region = region
        self.api = self.organization.home.api
        self.operations = operations.Operations()
        for service in _MOTO_SERVICES:
            get_backend(service).reset()
        self.client("dynamodb").create_table(
            TableName=TABLE,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[
                {"AttributeName": "pk", "KeyType": "HASH"},
                {"AttributeName": "sk", "KeyType": "RANGE"},
            ],
            AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in ("pk", "sk")],
        )

    def client(self, service: str) -> Any:
        return self._clients(service, self.ec2.region)

    def _client(self, service: Any, region: str) -> Any:
        config = Config(proxies={}, retries={"total_max_attempts": 1})
        return self._session.client(service, region, endpoint_url=self.url, config=config)

    def _serve(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        access_key, service = _key_and_service(environ)
        caller = self.organization.holder_of(access_key)
        if service == "ec2":
            return ec2_wire.answer(caller.api, Request(environ))(environ, start_response)
        if service in organization_wire.SERVICES:
            response = organization_wire.answer(self.organization, caller, service, Request(environ))
            return response(environ, start_response)
        if service == "pricing":
            return ec2_wire.answer_pricing(self.api, Request(environ))(environ, start_response)
        if operations.serves(service, environ["PATH_INFO"]):
            return operations.answer(self.operations, service, Request(environ))(environ, start_response)
        if service == "eks" and (cluster := re.fullmatch(r"/clusters/([\w-]+)", environ["PATH_INFO"])):
            return Response(json.dumps(network.eks_cluster(cluster[1])))(environ, start_response)
        if service not in (*_MOTO_SERVICES, "s3"):
            return Response("The zonal-ri sandbox does not serve that.\n", 400)(environ, start_response)
        with self._moto_lock:
            return list(self._moto(environ, start_response))

    def _moto(self, environ: Any, start_response: Any) -> Iterable[bytes]:
        """moto's own dispatcher would list its folders for each request, to find the same service."""
        _, service = _key_and_service(environ)
        return self._moto_apps(service)(environ, start_response)


def _key_and_service(environ: Any) -> tuple[str, str]:
    """Both are empty if the request is not signed."""
    signature = _SIGNATURE.search(environ.get("HTTP_AUTHORIZATION", ""))
    return (signature[1], signature[2]) if signature else ("", "")
