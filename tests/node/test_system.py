"""The macOS probes, on made-up output in the format of Apple's tools."""

import ctypes
import os
import struct
from types import SimpleNamespace

import psutil
import pytest

from thunderloom.domain.chips import find_chip
from thunderloom.domain.units import GB
from thunderloom.node import hardware, process_memory
from thunderloom.node.system import MacOS, run_tool
from thunderloom.protocol.app_nap import begin_activity

PORTS = """
Hardware Port: Ethernet
Device: en0
Ethernet Address: 02:00:00:00:00:01

Hardware Port: Wi-Fi
Device: en1
Ethernet Address: 02:00:00:00:00:02

Hardware Port: Thunderbolt Bridge
Device: bridge0
Ethernet Address: 02:00:00:00:00:03

Hardware Port: Thunderbolt Ethernet Slot 1
Device: en9
Ethernet Address: 02:00:00:00:00:04

VLAN Configurations
===================
"""
OUTPUT = {
    "ComputerName": "Mac Studio\n",
    "machdep.cpu.brand_string": "Apple M3 Ultra\n",
    "kern.osproductversion": "26.2\n",
    "kern.memorystatus_vm_pressure_level": "2\n",
    "IOAccelerator": '{"Renderer Utilization %"=3,"Device Utilization %"=41}',
    "-listallhardwareports": PORTS,
}


def facts(mac):
    return mac.computer_name(), mac.chip(), mac.release(), mac.pressure(), mac.gpu_percent()


def test_a_macs_facts_are_read():
    mac = MacOS(lambda *command: OUTPUT[command[-1]])
    assert facts(mac) == ("Mac Studio", "M3 Ultra", "macOS 26.2", "warning", 41)
    kinds = {"en0": "ethernet", "en1": "wifi", "bridge0": "thunderbolt", "en9": "ethernet"}
    assert mac.interface_kinds() == kinds


def test_a_tool_that_fails_gives_unknown():
    mac = MacOS(lambda *_: run_tool("/no/such/tool"))
    assert facts(mac) == (None, None, "macOS", None, None)
    assert mac.interface_kinds() == {}
    assert (mac.is_on_battery(), mac.firewall()) == (None, None)
    assert mac.available_bytes() > 0


def test_wifi_is_recognised_under_its_german_name():
    mac = MacOS(
        lambda *_: PORTS.replace("Wi-Fi", "WLAN").replace("Port: Ethernet", "Port: USB LAN")
    )
    assert (mac.interface_kinds()["en1"], mac.interface_kinds()["en0"]) == ("wifi", "ethernet")


@pytest.mark.parametrize(
    ("source", "device", "on_battery"),
    [
        ("UPS", "Back-UPS ES 700", None),
        ("AC", "InternalBattery-0", False),
        ("Battery", "InternalBattery-0", True),
    ],
)
def test_a_ups_is_no_battery(source, device, on_battery, monkeypatch, tmp_path):
    listing = f"Now drawing from '{source} Power'\n -{device} (id=1)\t80%; present: true\n"
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=False))
    monkeypatch.setattr(hardware, "_device_facts", lambda: None)
    mac = MacOS(lambda *command: listing * (command[-1] == "batt"))
    assert hardware.probe_hardware(mac).laptop is (on_battery is not None)
    assert hardware.probe_load(mac, tmp_path).on_battery is bool(on_battery)


def test_the_file_cache_and_purgeable_pages_count_as_available(monkeypatch, tmp_path):
    gigabytes = {"Pages free": 1, "Pages active": 8, "Pages inactive": 3, "Pages wired down": 2}
    gigabytes |= {"Pages purgeable": 1, "File-backed pages": 6, "Anonymous pages": 5}
    gigabytes |= {"Pages stored in compressor": 5, "Pages occupied by compressor": 2}
    listing = "Mach Virtual Memory Statistics: (page size of 16384 bytes)\n" + "".join(
        f"{key}:{size * GB // 16384:>20}.\n" for key, size in gigabytes.items()
    )
    memory = SimpleNamespace(total=16 * GB, available=4 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    mac = MacOS(lambda *command: listing * command[0].endswith("vm_stat"))
    assert hardware.probe_load(mac, tmp_path).available_bytes == 8 * GB


def test_a_process_is_measured_by_its_footprint_which_has_its_gpu_buffers(monkeypatch):
    def proc_pid_rusage(pid, flavour, buffer):
        usage = struct.pack("16x10Q", *[0] * 6, 1 * GB, 40 * GB, 0, 0)  # resident, then footprint
        assert (flavour, ctypes.sizeof(buffer._obj)) == (0, len(usage))
        ctypes.memmove(buffer, usage, len(usage))
        return 0 if pid == 7 else -1

    libproc = SimpleNamespace(proc_pid_rusage=proc_pid_rusage)
    monkeypatch.setattr(process_memory, "_libproc", lambda: libproc)
    assert process_memory.process_bytes(7) == 40 * GB
    assert 0 < process_memory.process_bytes(os.getpid()) < 40 * GB


def test_app_nap_is_held_off_by_a_retained_activity_that_allows_sleep():
    names, sent, word = [None], [], ctypes.c_uint64

    def intern(name):
        names.append(name)
        return len(names) - 1

    def send(receiver, selector, argument):
        sent.append((names[receiver], names[selector], argument))
        return intern(b"result of " + names[selector])

    objc_msg_send = ctypes.CFUNCTYPE(word, word, word, word)(send)
    begin_activity(
        SimpleNamespace(objc_getClass=intern, sel_registerName=intern, objc_msgSend=objc_msg_send)
    )
    *_, begun, retained = sent
    assert begun[:2] == (b"result of processInfo", b"beginActivityWithOptions:reason:")
    assert begun[2] == 0x00FFFFFF & ~(1 << 20)  # user-initiated, less IdleSystemSleepDisabled
    assert retained[:2] == (b"result of beginActivityWithOptions:reason:", b"retain")


@pytest.mark.parametrize(("cpu_cores", "gpu_cores"), [(30, 64), (36, 80)])
def test_both_m5_ultras_are_known(cpu_cores, gpu_cores):
    assert find_chip("Apple M5 Ultra", cpu_cores, 256).gpu_cores == gpu_cores
