"""A hub between namespaces that passes frames on itself, so a test can read and change them."""

import select
import socket
import struct
import threading
from contextlib import ExitStack, contextmanager

from tokenizers import Tokenizer

AGENT_PORT = 52730

_SOL_PACKET, _PACKET_VNET_HDR, _SO_RCVBUFFORCE, _EVERY_PROTOCOL = 263, 15, 33, 3
_IP = 10 + 14  # after the header that keeps offloads intact, and Ethernet's


class Wiretap:
    def __init__(self):
        self.payloads = []  # of every TCP segment
        self.worker_bytes = 0  # without the agents' own messages, and link probes' zeros
        self.damages = lambda size: False  # a segment of this size, unless it is between agents

    def take(self):
        taken, self.payloads, self.worker_bytes = self.payloads, [], 0
        return taken

    def _inspect(self, frame):
        if frame[_IP - 2 : _IP] != b"\x08\x00" or frame[_IP + 9] != socket.IPPROTO_TCP:
            return frame
        tcp = _IP + 4 * (frame[_IP] & 15)
        payload = frame[tcp + 4 * (frame[tcp + 12] >> 4) :]
        self.payloads.append(payload)
        if AGENT_PORT in struct.unpack_from("!HH", frame, tcp):
            return frame
        self.worker_bytes += len(payload) * any(payload)
        if self.damages(len(payload)):
            return frame[:-1] + bytes([frame[-1] ^ 0x40])  # a veth leaves checksums unchecked
        return frame

    def _pass_on(self, ports, stopping):
        while not stopping.is_set():
            for source in select.select(ports, [], [], 0.1)[0]:
                frame, (_, _, kind, *_) = source.recvfrom(1 << 17)
                if kind != socket.PACKET_OUTGOING:
                    frame = self._inspect(frame)
                    for port in (port for port in ports if port is not source):
                        port.send(frame)


@contextmanager
def tapped_lan(net, hosts, subnet, megabits):
    """As `Network.lan`. Each host's interface is named after the subnet's second number."""
    name = f"tap{subnet.split('.')[1]}"
    hub, tap, stopping = net.host(name), Wiretap(), threading.Event()

    async def open_port(number):
        port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        port.setsockopt(_SOL_PACKET, _PACKET_VNET_HDR, 1)
        port.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 1 << 24)
        port.bind((f"port{number}", _EVERY_PROTOCOL))
        return port

    with ExitStack() as stack:
        ports = []
        for number, host in enumerate(hosts, 1):
            net.veth(host, name, hub, f"port{number}")
            hub.ip("link", "set", f"port{number}", "up")
            host.plug_in(name, f"{subnet}.{number}/24", megabits)
            ports.append(stack.enter_context(hub.run(open_port(number))))
        thread = threading.Thread(target=tap._pass_on, args=(ports, stopping))
        thread.start()
        stack.callback(thread.join)
        stack.callback(stopping.set)
        yield tap


def token_runs(model, text):
    """Each four tokens of the text, as a worker sends them."""
    ids = Tokenizer.from_file(str(model / "tokenizer.json")).encode(text).ids
    return {struct.pack("<4I", *ids[start : start + 4]) for start in range(len(ids) - 3)}


def found(needles, payloads):
    captured = b"".join(payloads)
    return {needle for needle in needles if needle in captured}
