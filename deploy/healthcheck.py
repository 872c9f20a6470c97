"""The image's health check: exits with 0 if the server in this container is serving."""

import os
import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

port = os.environ["GRADWIRE_SERVER_HEALTH_LISTEN"].rpartition(":")[2]
with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
    try:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=5)
    except grpc.RpcError as error:
        sys.exit(f"no answer on port {port}: {error.code().name}")
if reply.status != reply.SERVING:
    sys.exit("the server is stopping")
