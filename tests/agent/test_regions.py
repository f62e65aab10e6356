import os
import struct
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hami_operator.agent import regions
from hami_operator.agent.regions import Device, Fault, RegionError, Signals
from tests.agent import values
from tests.agent.values import MIB, A, B, recorded, region_bytes


@pytest.fixture(scope="module")
def file():
    descriptor = os.memfd_create("region")
    yield descriptor
    os.close(descriptor)


def read(file, data, **options):
    os.ftruncate(file, len(data))
    os.pwrite(file, data, 0)
    return regions.read(file, **options)


TWO_GPUS = {
    "v0-two-gpus": (0, 1197884),
    "v1.1-two-gpus": (1798750077, 2008900),
    "v1.1-shifted-two-gpus": (1798749986, 2008932),
    "v1.2-two-gpus": (1798749921, 2008900),
}


@pytest.mark.parametrize("name", TWO_GPUS)
def test_one_workload_reads_the_same_in_every_layout(file, name):
    region = read(file, recorded(name))
    assert region.devices == (
        Device(A, 3145728000, 30, 512 * MIB, 0, 1500 * MIB, 2109734912, 21),
        Device(B, 5242880000, 30, 256 * MIB, 0, 2000 * MIB, 2365587456, 7),
    )
    assert region[1:5] == (2, 0, Signals(1, 2), TWO_GPUS[name][0])


@pytest.mark.parametrize("name", TWO_GPUS)
def test_a_write_changes_the_two_signals_and_nothing_else(file, name):
    regions.write(file, read(file, recorded(name)), Signals(0, -1))
    expected = bytearray(recorded(name))
    struct.pack_into("<ii", expected, TWO_GPUS[name][1], 0, -1)
    assert os.pread(file, 2**22, 0) == expected


def test_exited_processes_do_not_count(file):
    region = read(file, recorded("v1.2-exited-and-killed"))
    assert region.devices == (Device(A, 2**32, 100, 512 * MIB, 0, 500 * MIB, 1061158912, 5),)
    assert region[1:5] == (3, 1, Signals(1, 2), 1798749987)


def test_a_killed_process_does_not_count_once_the_containers_processes_are_known(file):
    data = recorded("v1.2-exited-and-killed")
    slots = [struct.unpack_from("<ii", data, values.SLOTS + n * values.SLOT_SIZE) for n in range(3)]
    living = {pid for pid, host_pid in slots if host_pid != 1006552}
    assert read(file, data, pids=living).devices[0].used == 356 * MIB


def test_a_file_without_the_spare_byte_reads_the_same(file):
    assert read(file, recorded()[:-1]).devices == read(file, recorded()).devices


def test_slots_past_the_count_are_left_out(file):
    region = read(file, recorded("v1.2-after-compaction"))
    assert region.devices == (Device(A, 2**30, 50, 512 * MIB, 0, 150 * MIB, 694157312, 0),)
    assert region[1:5] == (2, 1, Signals(1, 2), 1798750119)


def edited(offset, kind, *fields):
    data = region_bytes()
    struct.pack_into(kind, data, offset, *fields)
    return data


BAD = {
    "empty": (lambda: b"", Fault.UNINITIALIZED),
    "all zero": (lambda: bytes(len(recorded())), Fault.UNINITIALIZED),
    "cut": (lambda: recorded()[:1_500_000], Fault.UNKNOWN_LAYOUT),
    "cut to the first layout's size": (lambda: recorded()[:1197897], Fault.UNKNOWN_LAYOUT),
    "a byte longer": (lambda: recorded() + b"\0", Fault.UNKNOWN_LAYOUT),
    "a later version": (lambda: edited(4, "<II", 1, 3), Fault.UNKNOWN_LAYOUT),
    "1.2 at the shifted size": (lambda: recorded() + bytes(32), Fault.UNKNOWN_LAYOUT),
}


@pytest.mark.parametrize("case", BAD)
def test_other_files_are_refused(file, case):
    content, fault = BAD[case]
    with pytest.raises(RegionError) as caught:
        read(file, content())
    assert caught.value.fault is fault


def test_a_sequence_number_stuck_at_odd_does_not_hold_the_reader(file):
    assert read(file, edited(values.SLOTS + 1936, "<Q", 7)).devices[0].used == 2109734912


def test_a_slot_caught_in_a_change_is_read_again(file, monkeypatch):
    read(file, edited(values.SLOTS + 1936, "<Q", 7))
    pread = os.pread

    def finish_the_change(descriptor, size, offset):
        data = pread(descriptor, size, offset)
        if offset == values.SLOTS:
            os.pwrite(file, struct.pack("<Q", 0), values.SLOTS + 8 + 32)
            os.pwrite(file, struct.pack("<Q", 8), values.SLOTS + 1936)
        return data

    monkeypatch.setattr(os, "pread", finish_the_change)
    assert regions.read(file).devices[0].used == 756 * MIB


@st.composite
def arbitrary_files(draw):
    """Noise, mostly dressed up well enough to get past the size and the header."""
    size = draw(st.sampled_from(list(regions.LAYOUTS)) | st.integers(0, 2_100_000))
    pattern = draw(st.binary(min_size=1, max_size=200))
    data = bytearray((pattern * (size // len(pattern) + 1))[:size])
    if size in regions.LAYOUTS and draw(st.integers(0, 9)):
        struct.pack_into("<iII", data, 0, 19920718, 1, size > 1197897)
    return data


@settings(max_examples=100)
@given(arbitrary_files())
def test_arbitrary_bytes_give_a_bounded_region_or_a_refusal(file, data):
    with suppress(RegionError):
        region = read(file, data)
        assert len(region.devices) <= 16
        assert 0 <= region.processes <= 1024
        assert all(len(each.uuid) <= 96 and min(each[1:]) >= 0 for each in region.devices)
