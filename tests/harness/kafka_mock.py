"""A process that hosts librdkafka's mock cluster, from the library in the confluent-kafka wheel.

It prints the brokers' addresses. Each line of input, such as `["topic_create", "orders", 3, 1]`, is then a
call of the `rd_kafka_mock_` function of that name, whose result it prints. It ends with its input.
"""

import ctypes
import importlib.metadata
import json
import sys
from ctypes import c_char_p, c_int, c_int16, c_int64, c_size_t, c_void_p
from typing import Any

PRODUCER = 0
# What each function takes after the cluster.
PARAMETERS: dict[str, list[Any]] = {
    "topic_create": [c_char_p, c_int, c_int],
    "topic_delete": [c_char_p],
    "topic_set_error": [c_char_p, c_int],
    "partition_delete_records": [c_char_p, c_int, c_int64],
    "partition_set_leader": [c_char_p, c_int, c_int],
    "broker_set_down": [c_int],
    "broker_set_up": [c_int],
    "broker_set_host_port": [c_int, c_char_p, c_int],
    "push_request_errors_array": [c_int16, c_size_t, ctypes.POINTER(c_int)],
}


def _library() -> ctypes.CDLL:
    files = importlib.metadata.files("confluent-kafka") or []
    return ctypes.CDLL(str(next(file for file in files if file.name.startswith("librdkafka")).locate()))


def _argument(value: object) -> object:
    if isinstance(value, list):
        return (c_int * len(value))(*value)
    return value.encode() if isinstance(value, str) else value


def main(brokers: int) -> None:
    library = _library()

    def call(name: str, result: Any, parameters: list[Any], *arguments: object) -> Any:
        function = ctypes.CFUNCTYPE(result, *parameters)((f"rd_kafka_{name}", library))
        return function(*map(_argument, arguments))

    settings = call("conf_new", c_void_p, [])
    call("conf_set", c_int, [c_void_p, *[c_char_p] * 3, c_size_t], settings, "log_level", "3", None, 0)
    client = call("new", c_void_p, [c_int, c_void_p, c_char_p, c_size_t], PRODUCER, settings, None, 0)
    cluster = call("mock_cluster_new", c_void_p, [c_void_p, c_int], client, brokers)
    print(call("mock_cluster_bootstraps", c_char_p, [c_void_p], cluster).decode(), flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(call(f"mock_{name}", c_int, [c_void_p, *PARAMETERS[name]], cluster, *arguments), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
