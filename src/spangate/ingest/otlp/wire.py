"""Protobuf bytes to nested Arrow arrays. The only module that knows `ptars`."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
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
EVENT = trace_pb2.Span.Event.DESCRIPTOR.full_name
LINK = trace_pb2.Span.Link.DESCRIPTOR.full_name

# Bad UTF-8 or deep nesting spoils only one value if strings and these are read as bytes.
_RECURSIVE = ("array_value", "kvlist_value")
# ptars takes some microseconds a call for each field, even an empty one. These come as bytes, or not at all.
_SELDOM_SENT = ("events", "links")
_NOT_STORED = ("schema_url", "entity_refs", "key_strindex", "InstrumentationScope.attributes")


def parse(message: str, payload: bytes) -> Any:
    return _class(message).FromString(payload)


def is_valid(message: str, payload: bytes) -> bool:
    """Whether `decode` can take `payload`. ptars panics on some bad lengths, and fails a whole batch."""
    try:
        parse(message, payload)
    except DecodeError:
        return False
    return True


def decode(message: str, payloads: Sequence[bytes]) -> pa.StructArray:
    """One row a payload. Strings, nested values, events and links come back as bytes."""
    return _handler(message).list_to_record_batch(list(payloads)).to_struct_array()


@cache
def _class(message: str) -> Any:
    return message_factory.GetMessageClass(_pool(lean=False).FindMessageTypeByName(message))


@cache
def _handler(message: str) -> Any:
    descriptor = _pool(lean=True).FindMessageTypeByName(message)
    return HandlerPool([descriptor.file]).get_for_message(descriptor)


@cache
def _pool(lean: bool) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, logs_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in file.message_type:
            _loosen(message, lean)
        pool.AddSerializedFile(file.SerializeToString())
    return pool


def _loosen(message: descriptor_pb2.DescriptorProto, lean: bool) -> None:
    for field in list(message.field):
        if lean and (field.name in _NOT_STORED or f"{message.name}.{field.name}" in _NOT_STORED):
            message.field.remove(field)
        elif field.type == _Field.TYPE_STRING or field.name in _RECURSIVE or (lean and field.name in _SELDOM_SENT):
            field.type = _Field.TYPE_BYTES
            field.ClearField("type_name")
    for nested in message.nested_type:
        _loosen(nested, lean)
