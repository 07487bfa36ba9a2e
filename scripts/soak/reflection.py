"""gRPC methods built from the server's own descriptors, so that no stubs need to be generated."""

from typing import Any

import grpc
from google.protobuf import descriptor_pb2, empty_pb2, message_factory, wrappers_pb2
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.unknown_fields import UnknownFieldSet

from scripts.soak.job import TIMEOUT, Fault

REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
# The number of both file_containing_symbol and file_descriptor_response.
FIELD = 4


def describe_service(channel: Any, name: str) -> Any:
    as_field_one = wrappers_pb2.StringValue(value=name).SerializeToString()
    request = bytes([FIELD << 3 | 2]) + as_field_one[1:]
    (reply,) = channel.stream_stream(REFLECTION)(iter([request]), timeout=TIMEOUT)
    for found in UnknownFieldSet(empty_pb2.Empty.FromString(reply)):
        if found.field_number == FIELD:
            pool = DescriptorPool()
            # A file comes before those that it imports.
            for file in reversed(descriptor_pb2.FileDescriptorSet.FromString(found.data).file):
                pool.Add(file)
            return pool.FindServiceByName(name)
    raise Fault(f"reflection does not know {name}")


def start_call(channel: Any, method: Any, fields: dict[str, Any], request_id: str) -> Any:
    """Returns an iterator over the responses, which can be cancelled.

    On the wire, every kind of method is a stream in both directions.
    """
    request = message_factory.GetMessageClass(method.input_type)(**fields)
    call = channel.unary_stream(
        f"/{method.containing_service.full_name}/{method.name}",
        request_serializer=type(request).SerializeToString,
        response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
    )
    return call(request, metadata=[("x-request-id", request_id)], timeout=TIMEOUT)


def open_channel(address: str, *options: tuple[str, int]) -> Any:
    direct = [("grpc.enable_http_proxy", 0), ("grpc.enable_retries", 0)]
    return grpc.insecure_channel(address, [*direct, *options])
