"""The Taskyard client. Packages that start with an underscore are not part of its API.

Names load on first use, so that importing one module of this package does not import gRPC.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0.dev0"

if TYPE_CHECKING:
    from taskyard.blocking import Client as Client
    from taskyard.client import AsyncClient as AsyncClient
    from taskyard.errors import Code as Code
    from taskyard.errors import TaskyardError as TaskyardError
    from taskyard.v1.artifact_service_pb2 import Artifact as Artifact
    from taskyard.v1.event_pb2 import Event as Event
    from taskyard.v1.event_pb2 import EventType as EventType
    from taskyard.v1.fleet_service_pb2 import NodeMode as NodeMode
    from taskyard.v1.guidance_service_pb2 import Skill as Skill
    from taskyard.v1.log_pb2 import LogEntry as LogEntry
    from taskyard.v1.log_pb2 import LogKind as LogKind
    from taskyard.v1.schedule_service_pb2 import Schedule as Schedule
    from taskyard.v1.task_pb2 import Budget as Budget
    from taskyard.v1.task_pb2 import FailureCode as FailureCode
    from taskyard.v1.task_pb2 import Task as Task
    from taskyard.v1.task_pb2 import TaskPhase as TaskPhase
    from taskyard.v1.task_pb2 import TaskSpec as TaskSpec
    from taskyard.v1.task_pb2 import TaskStatus as TaskStatus
    from taskyard.v1.task_service_pb2 import TaskFilter as TaskFilter
else:
    _MODULES = {
        "Artifact": "v1.artifact_service_pb2",
        "AsyncClient": "client",
        "Budget": "v1.task_pb2",
        "Client": "blocking",
        "Code": "errors",
        "Event": "v1.event_pb2",
        "EventType": "v1.event_pb2",
        "FailureCode": "v1.task_pb2",
        "LogEntry": "v1.log_pb2",
        "LogKind": "v1.log_pb2",
        "NodeMode": "v1.fleet_service_pb2",
        "Schedule": "v1.schedule_service_pb2",
        "Skill": "v1.guidance_service_pb2",
        "Task": "v1.task_pb2",
        "TaskFilter": "v1.task_service_pb2",
        "TaskPhase": "v1.task_pb2",
        "TaskSpec": "v1.task_pb2",
        "TaskStatus": "v1.task_pb2",
        "TaskyardError": "errors",
    }
    __all__ = [*_MODULES]

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'taskyard' has no attribute {name!r}")
        return getattr(import_module(f"taskyard.{_MODULES[name]}"), name)
