"""A Mac, as the cluster sees it. None always means unknown."""

from collections.abc import Hashable
from ipaddress import IPv4Address, IPv4Network
from typing import Annotated, Literal
from unicodedata import normalize

from pydantic import AfterValidator, Field

from thunderloom.domain.api import ApiExposure
from thunderloom.domain.base import Frozen
from thunderloom.domain.embedding import EmbeddingWorker
from thunderloom.domain.plan import RESERVED_CHARACTERS
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.thunderbolt import Thunderbolt

MAX_NAME_CHARACTERS = 48
MAX_NODES = 32
MAX_LOCAL_NODES = 16

Device = Literal["metal", "cuda", "cpu"]
DevicePin = Literal["auto", "metal", "cuda", "cpu"]
DEVICE_TITLES: dict[Device, str] = {"metal": "Metal", "cuda": "CUDA", "cpu": "CPU"}

LinkKind = Literal["thunderbolt", "ethernet", "wifi", "loopback", "other"]
LINK_TITLES: dict[LinkKind, str] = {
    "thunderbolt": "Thunderbolt",
    "ethernet": "Ethernet",
    "wifi": "Wi-Fi",
    "loopback": "Loopback",
    "other": "Network",
}

Role = Literal["dedicated", "if-needed", "never"]  # when automatic plans may use a Mac
Pressure = Literal["normal", "warning", "critical"]

ReasonToFree = Literal["memory", "battery"]
REASONS_TO_FREE: dict[ReasonToFree, str] = {  # each takes the Mac's name
    "memory": "{} holds layers, and has been short of memory for some time.",
    "battery": "{} holds layers, and runs on its battery.",
}


def clean_name(text: str) -> str:
    """The closest name that is valid in a plan and safe to print."""
    text = normalize("NFC", text)  # an accent has two spellings that look alike
    kept = "".join(c if c.isprintable() and c not in RESERVED_CHARACTERS else " " for c in text)
    return " ".join(kept.split())[:MAX_NAME_CHARACTERS].strip() or "Mac"


NodeName = Annotated[str, AfterValidator(clean_name)]


class DeviceChoice(Frozen):
    device: Device
    # Why each better device was passed over, unless this one is pinned. A worker that is ready adds
    # which of its model's kernels the device cannot run.
    fallback: str | None = None
    dtype: str | None = None
    openblas: bool = False


class Hardware(Frozen):
    chip: str | None = None
    memory_bytes: int
    gpu_ceiling_bytes: int | None = None
    jaccl: bool | None = None  # whether this build of MLX can use RDMA
    cores: int | None = None
    laptop: bool = False
    local_nodes: int = 0  # how many share this machine, if it is one of `--local-nodes`
    machine: str | None = None  # the same for nodes on one computer, until it restarts
    os: str
    device: DeviceChoice | None = None  # before any model is known; each worker probes again


class Versions(Frozen):
    """What a Mac runs. Every release must be able to read this, to refuse another release."""

    thunderloom: str
    protocol: int = 1  # constant, and only here because profiles and `status --json` hold it
    mlx: str | None = None
    mlx_lm: str | None = None


class Load(Frozen):
    available_bytes: int | None = None
    worker_bytes: int = 0  # what this node's own workers held at that same moment
    pressure: Pressure | None = None
    gpu_percent: int | None = None
    disk_free_bytes: int | None = None
    on_battery: bool = False

    def other_apps_bytes(self, usable_bytes: int, settings: "NodeSettings") -> int:
        """The part of a node's usable memory that is left to the other apps that hold it."""
        if self.available_bytes is None or not settings.spare_other_apps:
            return 0
        return max(0, usable_bytes - self.available_bytes - self.worker_bytes)


FirewallState = Literal["off", "allows", "asks", "blocks", "blocks-all"]


class Firewall(Frozen):
    """What macOS's application firewall does with connections to Thunderloom."""

    state: FirewallState
    program: Annotated[str, Field(max_length=1024)]  # the path by which it knows Thunderloom


class Interface(Frozen):
    name: str
    address: Annotated[str, AfterValidator(lambda text: str(IPv4Address(text)))]
    prefix: Annotated[int, Field(ge=0, le=32)]
    kind: LinkKind
    negotiated_bytes_per_s: float | None = None

    @property
    def network(self) -> IPv4Network:
        return IPv4Network((self.address, self.prefix), strict=False)


class Network(Frozen):
    """Its kind counts too, since a café's Wi-Fi may have the addresses of one's own Ethernet."""

    addresses: IPv4Network
    kind: LinkKind

    def __str__(self) -> str:
        return f"{self.addresses} ({LINK_TITLES[self.kind]})"


class NodeSettings(Frozen):
    device: DevicePin = "auto"
    memory_limit_bytes: Annotated[int, Field(gt=0)] | None = None
    role: Role | None = None  # None: only if needed for a laptop, and otherwise dedicated
    paused: bool = False  # running models move off it, and no plan may use it
    rdma: Literal["auto", "off"] = "auto"
    fast_sync: bool = False  # MLX_METAL_FAST_SYNCH, which can lock the GPU until a restart
    wired_memory: bool = True
    spare_other_apps: bool = True  # off: models may take memory that other apps hold
    trusted_network: Network | None = None  # tensors cross it unencrypted


class Node(Frozen):
    id: str
    name: str  # unique in the cluster; what plans use
    online: bool
    this_mac: bool = False
    offline_reason: str | None = None
    address: str | None = None  # host:port, as `thunderloom pair` takes it
    agent_pid: int | None = None
    hardware: Hardware | None = None
    versions: Versions | None = None
    load: Load = Load()
    interfaces: tuple[Interface, ...] = ()
    thunderbolt: Thunderbolt | None = None
    local_network_denied: bool | None = None  # by macOS's privacy settings
    firewall: Firewall | None = None
    settings: NodeSettings = NodeSettings()
    api: ApiExposure | None = None  # while it listens
    usable_bytes: int | None = None
    reserved_bytes: dict[str, int] = Field(default_factory=dict)  # by deployment or worker id
    embedding_workers: tuple[EmbeddingWorker, ...] = ()
    reason_to_free: ReasonToFree | None = None  # while it is set, offer "Free this Mac"
    # Profiled speeds by model fingerprint, oldest first.
    speeds: dict[str, NodeSpeed] = Field(default_factory=dict)

    @property
    def role(self) -> Role:
        return "never" if self.settings.paused else self.role_when_shared

    @property
    def role_when_shared(self) -> Role:
        is_laptop = self.hardware is not None and self.hardware.laptop
        return self.settings.role or ("if-needed" if is_laptop else "dedicated")

    @property
    def other_apps_bytes(self) -> int:
        return self.load.other_apps_bytes(self.usable_bytes or 0, self.settings)

    def free_bytes(self, replacing: str | None = None) -> int:
        """The memory for a new deployment, including that of the deployment it replaces."""
        taken = sum(size for owner, size in self.reserved_bytes.items() if owner != replacing)
        return max(0, (self.usable_bytes or 0) - taken - self.other_apps_bytes)


class NearbyNode(Frozen):
    """A Mac that Bonjour found and that is not paired with this one."""

    id: str
    name: NodeName
    addresses: tuple[str, ...]  # host:port, the most promising first


class Link(Frozen):
    """One measured direction of one path between two nodes."""

    source: str
    target: str
    kind: LinkKind
    interface: str | None  # the source's
    address: str  # the target's
    rtt_ms: float
    capacity_bytes_per_s: float
    rdma: bool = False  # both ends are ready to use it for JACCL
    encrypted: bool = False  # tensors go through TLS, since it is not private
    all_reduce_ms: float | None = None  # for one token's hidden state between the two
    target_interface: str | None = None
    via: tuple[str, ...] = ()  # the Macs that relay it, in order
    misrouted: bool = False  # it arrives on another interface than the one with its address
    earlier_bytes_per_s: float | None = None  # the best of its earlier measurements

    @property
    def path_key(self) -> Hashable:
        """A key that is equal for both directions of one path."""
        ends = frozenset({(self.source, self.interface), (self.target, self.target_interface)})
        return ends, frozenset(self.via)
