"""SessionService."""

from taskyard.v1.session_service_pb2 import CreateSignInCodeRequest
from taskyard_gateway.access.grants import READ
from taskyard_gateway.rules.rule import Via, rule

RULES = [
    rule(CreateSignInCodeRequest, READ, via=Via.LEADER),
]
