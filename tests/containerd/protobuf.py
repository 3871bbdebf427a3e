"""Enough of protobuf's encoding to talk to CRI and to the shim. A message is a dict from field numbers to values."""
from collections import defaultdict


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(message):
    """A list is a repeated field."""
    encoded = b""
    for field, values in message.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                encoded += varint(field << 3) + varint(value)
            else:
                data = encode(value) if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
                encoded += varint(field << 3 | 2) + varint(len(data)) + data
    return encoded


def take_varint(stream):
    byte = next(stream)
    return byte if byte < 128 else byte & 127 | take_varint(stream) << 7


def decode(data):
    fields, stream = defaultdict(list), iter(data)
    for first in stream:
        tag = first if first < 128 else first & 127 | take_varint(stream) << 7
        number = take_varint(stream)
        fields[tag >> 3].append(bytes(next(stream) for _ in range(number)) if tag & 7 == 2 else number)
    return fields


def field(data, *path, default=b""):
    """The value at the end of a path of field numbers."""
    for number in path:
        if not (values := decode(data)[number]):
            return default
        data = values[0]
    return data
