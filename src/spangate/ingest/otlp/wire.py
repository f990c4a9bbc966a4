"""Protobuf bytes to nested Arrow arrays. The only module that knows `ptars`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2
from ptars import HandlerPool

_Field = descriptor_pb2.FieldDescriptorProto

# TracesData and LogsData have the same wire form as the export requests.
TRACES = trace_pb2.TracesData.DESCRIPTOR.full_name
LOGS = logs_pb2.LogsData.DESCRIPTOR.full_name
ARRAY = common_pb2.ArrayValue.DESCRIPTOR.full_name
KVLIST = common_pb2.KeyValueList.DESCRIPTOR.full_name


def parse(message: str, payload: bytes) -> Any:
    return message_factory.GetMessageClass(_descriptor(message)).FromString(payload)


def is_valid(message: str, payload: bytes) -> bool:
    """Whether `decode` can take `payload`. ptars panics on some bad lengths, and fails a whole batch."""
    try:
        parse(message, payload)
    except DecodeError:
        return False
    return True


def decode(message: str, payloads: Sequence[bytes]) -> pa.StructArray:
    """One row a payload. Strings and nested values come back as bytes."""
    return _handler(message).list_to_record_batch(list(payloads)).to_struct_array()


@cache
def _handler(message: str) -> Any:
    descriptor = _descriptor(message)
    return HandlerPool([descriptor.file]).get_for_message(descriptor)


@cache
def _descriptor(message: str) -> Descriptor:
    descriptor: Descriptor = _pool().FindMessageTypeByName(message)
    return descriptor


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, logs_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in file.message_type:
            _loosen(message)
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def _loosen(message: descriptor_pb2.DescriptorProto) -> None:
    """Read strings and recursive values as bytes: bad UTF-8 or deep nesting then spoils one value only."""
    for field in message.field:
        if field.type == _Field.TYPE_STRING or field.name in ("array_value", "kvlist_value"):
            field.type = _Field.TYPE_BYTES
            field.ClearField("type_name")
    for nested in message.nested_type:
        _loosen(nested)
