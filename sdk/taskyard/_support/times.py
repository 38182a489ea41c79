"""Protobuf's times to and from seconds."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp


def duration(length: float) -> Duration:
    whole, micros = divmod(round(length * 1e6), 1_000_000)
    return Duration(seconds=whole, nanos=micros * 1000)


def timestamp(moment: float) -> Timestamp:
    whole, micros = divmod(round(moment * 1e6), 1_000_000)
    return Timestamp(seconds=whole, nanos=micros * 1000)


def seconds(time: Duration | Timestamp) -> float:
    return time.seconds + time.nanos / 1e9
