"""The same operations through each interface, as its users would write them.

Specs and filters are dicts of the protos' fields. What comes back is what a feature needs for its check.
"""

from bench.suites.wide.interfaces.cli import Cli
from bench.suites.wide.interfaces.rest import Rest
from bench.suites.wide.interfaces.sdk import Sdk
from bench.suites.wide.interfaces.stubs import Grpc

INTERFACES = {"gRPC": Grpc, "SDK": Sdk, "REST": Rest, "CLI": Cli}
