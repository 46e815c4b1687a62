"""A switch that delays every frame, since not every kernel has netem.

    delay_line.py HOSTS MILLISECONDS

Makes the interfaces port0, port1, ..., prints a line, and runs until it is ended. A frame leaves
at the port whose number, plus one, is the last byte of its destination.
"""

import collections
import fcntl
import os
import select
import struct
import sys
import time

# From linux/if_tun.h. With offloads a frame holds up to 64 KiB, so that Python keeps up.
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
TAP_WITH_VNET_HEADER = 0x0002 | 0x1000 | 0x4000
CHECKSUM_AND_TSO = 0x01 | 0x02
LAST_BYTE_OF_DESTINATION = 10 + 5


def open_port(index: int) -> int:
    port = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(port, TUNSETIFF, struct.pack("16sH", b"port%d" % index, TAP_WITH_VNET_HEADER))
    fcntl.ioctl(port, TUNSETOFFLOAD, CHECKSUM_AND_TSO)
    return port


def main() -> None:
    ports = [open_port(index) for index in range(int(sys.argv[1]))]
    delay = float(sys.argv[2]) / 1000
    # Ranks that spin must not lengthen the delay.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    print("ready", flush=True)
    frames: collections.deque[tuple[float, bytes]] = collections.deque()
    while True:
        pause = max(0, frames[0][0] - time.monotonic()) if frames else None
        for port in select.select(ports, [], [], pause)[0]:
            frames.append((time.monotonic() + delay, os.read(port, 1 << 17)))
        while frames and frames[0][0] <= time.monotonic():
            frame = frames.popleft()[1]
            is_multicast = frame[10] & 1
            if not is_multicast:
                os.write(ports[frame[LAST_BYTE_OF_DESTINATION] - 1], frame)


if __name__ == "__main__":
    main()
