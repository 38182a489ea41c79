"""SessionService."""

from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest
from taskyard_gateway.grants import READ
from taskyard_gateway.rule import Via, rule

rule(CreateSignInCodeRequest, READ, via=Via.LEADER)
