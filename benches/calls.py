"""The request of each protocol, and what its answer must hold when the agent echoes it."""

import base64
import json
import random
import string
import struct

from gateway import ECHO_PATH
from load import ID_MARK, Call

SMALL, LARGE = 1024, 256 * 1024
JSON = {"content-type": "application/json"}
A2A = JSON | {"a2a-version": "1.0"}
COMPLETED = b"TASK_STATE_COMPLETED"
COMPLETED_IN_WORDS = b'"state":"completed"'
# A result over MCP holds no more than this. A longer answer is cut.
MCP_ROOM = 192 * 1024


def letters(size: int) -> str:
    return "".join(random.choices(string.ascii_lowercase, k=size))


def awkward_text(size: int) -> str:
    """Escapes and characters of two to four bytes, about `size` bytes of them in JSON."""
    alphabet = '"\\\n\t\x01éж漢😀'
    return "".join(random.choices(alphabet, k=size * len(alphabet) // (len(encode(alphabet)) - 2)))


def encode(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def rpc(method: str, params: object) -> bytes:
    return encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})


def message(text: str) -> dict[str, object]:
    return {"messageId": f"send-{ID_MARK}", "role": "ROLE_USER", "parts": [{"text": text}]}


def echo_of(part: dict[str, str]) -> bytes:
    """The text alone would prove nothing, since a task's history has it too."""
    return b'"artifactId":"echo","parts":' + encode([part])


def send(text: str, path: str = ECHO_PATH, **more: object) -> Call:
    body = rpc("SendMessage", {"message": message(text), **more})
    return Call([path], body, [echo_of({"text": text}), COMPLETED], A2A)


def send_in_0_3(text: str) -> Call:
    part = {"kind": "text", "text": text}
    old = {"kind": "message", "messageId": f"send-{ID_MARK}", "role": "user", "parts": [part]}
    return Call([ECHO_PATH], rpc("message/send", {"message": old}), [echo_of(part), COMPLETED_IN_WORDS], JSON)


def send_by_http_json(text: str) -> Call:
    body = encode({"message": message(text)})
    return Call([f"{ECHO_PATH}/message:send"], body, [echo_of({"text": text}), COMPLETED], A2A)


def send_by_grpc(text: str) -> Call:
    user, completed = b"\x20\x01", b"\x08\x03\x1a"  # Message.role; TaskStatus.state, and the tag of its timestamp
    part = protobuf_field(1, text.encode())
    sent = protobuf_field(1, f"send-{ID_MARK}".encode()) + user + protobuf_field(5, part)
    request = protobuf_field(1, b"acme/echo") + protobuf_field(2, sent)
    return Call(
        ["/lf.a2a.v1.A2AService/SendMessage"],
        struct.pack(">BI", 0, len(request)) + request,
        [protobuf_field(1, b"echo") + protobuf_field(4, part), completed],
        {"content-type": "application/grpc", "te": "trailers", "a2a-version": "1.0"},
        http2=True,
    )


def protobuf_field(number: int, content: bytes) -> bytes:
    head, length = [number << 3 | 2], len(content)
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def delegation(text: str) -> dict[str, object]:
    return {"agent": "acme/echo", "message": text, "messageId": f"send-{ID_MARK}"}


def delegate_by_rpc(text: str) -> Call:
    expected = [b'"answer":' + encode(text), COMPLETED_IN_WORDS]
    return Call(["/rpc"], rpc("delegate_to_agent", delegation(text)), expected, JSON)


def delegate_by_mcp(text: str) -> Call:
    body = rpc("tools/call", {"name": "delegate_to_agent", "arguments": delegation(text)})
    headers = JSON | {"accept": "application/json, text/event-stream", "mcp-protocol-version": "2025-06-18"}
    whole = [b'"answer":' + encode(text)]
    cut = [b'"answer":' + encode(text[: MCP_ROOM // 2])[:-1], b'"answerIsCut":true']
    return Call(["/mcp"], body, [*(whole if len(text) < MCP_ROOM else cut), COMPLETED_IN_WORDS], headers)


def delegate_files(count: int, size: int) -> Call:
    contents = [base64.b64encode(random.randbytes(size)).decode() for _ in range(count)]
    files = [{"name": f"{n}.bin", "bytes": content} for n, content in enumerate(contents)]
    body = rpc("delegate_to_agent", delegation("Here they are.") | {"files": files})
    return Call(["/rpc"], body, [*map(encode, contents), COMPLETED_IN_WORDS], JSON)


def card() -> Call:
    expected = [b'"name":"Bench echo"', b'"signatures":[{']
    return Call([f"{ECHO_PATH}/.well-known/agent-card.json"], b"", expected, method="GET")


def list_tasks(expected: list[bytes], **filters: object) -> Call:
    return Call([ECHO_PATH], rpc("ListTasks", filters), expected, A2A)
