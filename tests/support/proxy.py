"""An HTTP proxy on loopback, which can reach only the servers that it is given."""

import asyncio
import base64
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit


@dataclass
class Proxy:
    allowed: set[str]  # each as host:port
    address: str = ""
    login: str | None = None  # name:password
    targets: list[str] = field(default_factory=list)  # the host:port of each request

    async def _serve(self, reader, writer):
        """One request for each connection. It opens no tunnels."""
        with suppress(ConnectionError, asyncio.IncompleteReadError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, target, version = first.split()
            url = urlsplit(target if "://" in target else f"//{target}")
            self.targets.append(url.netloc)
            password = f"Basic {base64.b64encode((self.login or '').encode()).decode()}"
            if self.login and f"Proxy-Authorization: {password}" not in lines:
                writer.write(_refusal(407))
            elif method == "CONNECT" or url.netloc not in self.allowed:
                writer.write(_refusal(403))
            else:
                kept = (line for line in lines if not line.startswith(("Proxy-", "Connection:")))
                path = target.partition(url.netloc)[2]
                head = (f"{method} {path} {version}", *kept, "Connection: close", "", "")
                answer, upstream = await asyncio.open_connection(url.hostname, url.port)
                upstream.write("\r\n".join(head).encode())
                writer.write(await answer.read())
                upstream.close()
            await writer.drain()
        writer.close()


def _refusal(status):
    return b"HTTP/1.1 %d Refused\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % status


@asynccontextmanager
async def serving_proxy(*urls):
    proxy = Proxy({urlsplit(url).netloc for url in urls})
    async with await asyncio.start_server(proxy._serve, "127.0.0.1", 0) as server:
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy
