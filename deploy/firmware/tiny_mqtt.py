"""As much of MQTT 3.1.1 as a device needs, for MicroPython: QoS 0, one subscription, and reads that never block."""

import select
import socket
import struct
import time

KEEPALIVE_S = 10
RETRY_MS = 500
MAX_PACKET_BYTES = 1024
IPPROTO_TCP = 6
TCP_NODELAY = getattr(socket, "TCP_NODELAY", 1)  # lwIP's own ports have another number, and not every port names it


def _string(text):
    encoded = text.encode()
    return struct.pack("!H", len(encoded)) + encoded


def _packet(kind, body):
    size = len(body)
    return bytes([kind, size] if size < 128 else [kind, size % 128 + 128, size // 128]) + body


class Client:
    def __init__(self, host, port, client_id, subscription, user=None, password=None):
        self._address = socket.getaddrinfo(host, port, socket.AF_INET)[0][-1]
        flags, login = (0xC2, _string(user) + _string(password)) if user else (0x02, b"")
        connect = _string("MQTT") + struct.pack("!BBH", 4, flags, KEEPALIVE_S) + _string(client_id) + login
        self._greeting = _packet(0x10, connect) + _packet(0x82, b"\0\1" + _string(subscription) + b"\0")
        self._socket = None
        self._poller = select.poll()
        self._tried_ms = time.ticks_add(time.ticks_ms(), -RETRY_MS)

    def connect_if_down(self):
        if self._socket or 0 <= time.ticks_diff(time.ticks_ms(), self._tried_ms) < RETRY_MS:
            return
        self._socket, self._unread = socket.socket(), b""
        self._poller.register(self._socket, select.POLLIN)
        try:
            self._socket.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
            self._socket.settimeout(2)
            self._socket.connect(self._address)
            self._socket.setblocking(False)
            self._send(self._greeting)
        except OSError:
            self._close()
        self._tried_ms = self._heard_ms = self._pinged_ms = time.ticks_ms()

    def publish(self, topic, payload):
        self._send(_packet(0x30, _string(topic) + payload))

    def receive(self, wait_ms):
        """The payloads that arrive within this time."""
        if not self._socket:
            time.sleep_ms(wait_ms)
            return []
        now_ms = time.ticks_ms()
        if self._poller.poll(wait_ms):
            self._heard_ms = now_ms
            try:
                arrived = self._socket.recv(MAX_PACKET_BYTES)
            except OSError:
                arrived = b""
            if arrived and len(self._unread) < MAX_PACKET_BYTES:
                self._unread += arrived
            else:
                self._close()
        elif time.ticks_diff(now_ms, self._heard_ms) > 1000 * KEEPALIVE_S:
            self._close()
        if time.ticks_diff(now_ms, self._pinged_ms) > 500 * KEEPALIVE_S:
            self._pinged_ms = now_ms
            self._send(b"\xc0\0")
        return self._whole_payloads()

    def _whole_payloads(self):
        payloads = []
        while len(self._unread) >= 2:
            unread = self._unread
            start = 2 if unread[1] < 128 else 3
            end = start + unread[1] % 128 + (128 * unread[2] if start == 3 and len(unread) > 2 else 0)
            if len(unread) < end:
                break
            if unread[0] >> 4 == 3:
                payloads.append(unread[start + 2 + 256 * unread[start] + unread[start + 1] : end])
            elif unread[0] >> 4 == 2 and unread[3]:
                print("The broker refused the connection with code", unread[3], "(4 or 5: the user or password)")
            self._unread = unread[end:]
        return payloads

    def _send(self, packet):
        """A connection that cannot take a packet at once is given up, because nothing may queue."""
        try:
            if self._socket and self._socket.send(packet) != len(packet):
                self._close()
        except OSError:
            self._close()

    def _close(self):
        self._poller.unregister(self._socket)
        self._socket.close()
        self._socket, self._unread = None, b""
