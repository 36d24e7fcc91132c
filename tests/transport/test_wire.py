"""The decoders, given damaged and random messages: they refuse, or return something that is safe to use."""

import contextlib
import random
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest

from rtpace.config.setup import prepare
from rtpace.core.snapshot import HeldPolicy, Snapshot
from rtpace.learners.publisher import Publisher
from rtpace.runtime.operator.status import OrderMessage, Status, decode
from rtpace.runtime.operator.status_text import status_text
from rtpace.runtime.plants.simulation import Scoreboard, Simulation, Simulations
from rtpace.transport import wire
from rtpace.transport.transfer import Download, Shelf
from rtpace.transport.wire import Acknowledgement, Request

ROUNDS = 3000
EXTREMES = [np.array(value).tobytes() for value in (np.nan, np.inf, -1e308, 1e308, 5e-324, -1, 2**31 - 1, 2**63 - 1)]
STATUS = Status(
    **{"role": "controller", "process": "a", "where": "b", "claims": [0], "holding": True, "started": 1.5},
    **{"terms": {"c": "d"}, "last_order": "", "state": "running", "phase": "exploring", "faults": {"e": 1}},
    **{"figures": {"steps": 12.0, "mean_return": np.nan}, "plants": {0: {"state": "running", "late": 3.0}}},
)


@pytest.fixture(scope="module")
def header_and_samples():
    setup = prepare("pendulum")
    header = setup.header
    plant = Simulations([Simulation(setup.stations[0], header, HeldPolicy(header.epoch), Scoreboard(setup))])
    return header, plant.take(40)


@pytest.fixture
def learner(header_and_samples):
    header, samples = header_and_samples
    learner = Publisher(header.task, header.epoch)
    learner.ingest(header.layout.records(samples))
    return learner


def damaged(message, seed=0):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        data, at = bytearray(message), rng.randrange(len(message))
        match rng.randrange(5):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                del data[at:]
            case 2:
                data[at:at] = rng.randbytes(rng.randrange(1, 20))
            case 3:
                data[at - at % 4 : at - at % 4 + 8] = rng.choice(EXTREMES)
            case 4:
                data = rng.randbytes(rng.choice([0, 3, 40, len(message)]))
        if data != message:
            yield bytes(data)


def assembled(messages):
    assembler = wire.Assembler()
    return [assembler.add(wire.unseal(message)[1]) for message in messages][-1].open()


def test_damage_in_transit_is_noticed(header_and_samples):
    body = header_and_samples[1][:500]
    for message in damaged(wire.seal(wire.Kind.SAMPLES, body)):
        with contextlib.suppress(wire.BadMessageError):
            assert wire.unseal(message)[1] == body  # only the kind is outside the checksum
    with pytest.raises(wire.BadMessageError):
        wire.unseal(wire.seal(wire.Kind.SAMPLES, bytes(wire.MAX_MESSAGE_BYTES)))


def test_samples_that_get_through_leave_the_values_in_range(header_and_samples, learner):
    header, samples = header_and_samples
    for body in damaged(samples[: header.layout.dtype.itemsize]):
        with contextlib.suppress(wire.BadMessageError):
            learner.ingest(wire.SampleDecoder(header).decode(body))
    assert 40 < learner.processed < ROUNDS
    snapshot, _ = learner.publish()
    values, reading = snapshot.arrays["values"], header.epoch.recipe.reading
    assert snapshot.converged
    assert ((reading.lowest <= values) & (values <= reading.highest)).all()


@pytest.mark.parametrize(
    ("field", "value", "fault"),
    [
        *(("plant", value, "unknown plant") for value in (-2, 1024)),
        ("boot", -1, "unknown plant"),
        *(("action", value, "unknown action") for value in (-1, 3)),
        *(("reward", value, "reward outside") for value in (-0.5, 1.5, np.nan)),
        ("obs", [0, np.inf], "infinity"),
        ("next_obs", [0, np.nan], "NaN"),
    ],
)
def test_one_bad_sample_spoils_its_batch(header_and_samples, field, value, fault):
    header, samples = header_and_samples
    records, decoder = header.layout.records(bytearray(samples)), wire.SampleDecoder(header)
    records["plant"][:2] = -1, 1023
    assert len(decoder.decode(records.tobytes())) == 40
    records[field][-1] = value
    with pytest.raises(wire.BadMessageError, match=fault):
        decoder.decode(records.tobytes())


def test_includes_keep_their_bytes():
    message = wire.encode_acknowledgement(Acknowledgement({(3, 5): 2**40, (-1, 0): 2}, 9, True, 3))
    assert message.endswith(struct.pack("<iiqiiq", 3, 5, 2**40, -1, 0, 2))


def test_acknowledgements_and_requests():
    sent = Acknowledgement({(0, 5): 7, (-1, 0): 2}, 9, True, 3, lineage=11, resumed_at=4, terms=2**32 - 1)
    for original, encode, read in (
        (sent, wire.encode_acknowledgement, wire.decode_acknowledgement),
        (Request(3, 16), wire.encode_request, wire.decode_request),
    ):
        body = wire.unseal(encode(original))[1]
        assert read(body) == original
        for other in damaged(body):
            with contextlib.suppress(wire.BadMessageError):
                assert len(encode(read(other))) <= len(wire.seal(wire.Kind.REQUEST, other))


def test_damaged_chunks_never_make_another_snapshot(learner):
    learner.publish()
    whole = learner.whole_snapshot()
    (message,) = wire.encode_snapshot(whole)
    for body in damaged(wire.unseal(message)[1]):
        with contextlib.suppress(wire.BadMessageError):
            if parcel := wire.Assembler().add(body):
                assert parcel.open().digest() == whole.digest()


@pytest.mark.parametrize("is_whole", [False, True])
def test_a_malformed_snapshot_with_a_good_checksum_is_refused_or_usable(header_and_samples, learner, is_whole):
    first, _ = learner.publish()
    (message,) = wire.encode_snapshot(learner.whole_snapshot() if is_whole else first)
    body = wire.Assembler().add(wire.unseal(message)[1]).body
    for other in damaged(bytes(body)):
        held = HeldPolicy(learner.epoch)
        try:
            held.adopt(wire.Parcel(1, is_whole, zlib.crc32(other), other).open())
        except ValueError:
            assert (held.snapshot, held.policy.size) == (0, 0)
        assert 0 <= held.policy.decide(np.zeros(2), b"", np.inf, 0, 0) < len(header_and_samples[0].spec.actions)


@pytest.mark.parametrize("kind", ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_named_arrays_cross_the_wire(kind, header_and_samples):
    rng, shapes = np.random.default_rng(0), [(), (1,), (7,), (3, 5), (2, 3, 4), (0,), (0, 3), (3, 0, 2), (70_001,)]
    arrays = {str(shape): np.asarray(rng.uniform(0, 100, shape) * (rng.random(shape) < 0.7), kind) for shape in shapes}
    arrays |= {"transposed": arrays["(3, 5)"].T, "é" * 12: arrays["(7,)"][::2], "last and empty": np.empty(0, kind)}
    for epoch in (None, header_and_samples[0].epoch):
        sent = Snapshot(5, 3, True, {(0, 1): 2}, 9, arrays, epoch)
        received = assembled(wire.encode_snapshot(sent))
        assert replace(received, arrays={}) == replace(sent, arrays={}) and list(received.arrays) == list(arrays)
        for name, array in received.arrays.items():
            np.testing.assert_array_equal(array, arrays[name], strict=True)
            assert array.flags.aligned
        assert received.digest() == sent.digest()


@pytest.mark.parametrize(
    "arrays",
    [
        {"objects": np.array([None])},
        {"text": np.array(["a"])},
        {"complex": np.zeros(1, complex)},
        {"big-endian": np.zeros(1, ">f8")},
        {"four dimensions": np.zeros((1, 1, 1, 1))},
        {"é" * 13: np.zeros(1)},
    ],
)
def test_an_array_that_the_wire_cannot_carry_is_named(arrays):
    with pytest.raises(ValueError, match=next(iter(arrays))):
        wire.encode_snapshot(Snapshot(1, 1, True, {}, 0, arrays))


def with_array_head(name=b"table", kind=b"<f8", dimensions=2, shape=(2, 3, 0)):
    """A snapshot of one array of six numbers, with a good checksum."""
    body = struct.pack("<qqqIII?3x24s4sB3x3Q", 1, 1, 0, 0, 1, 0, True, name, kind, dimensions, *shape) + bytes(48)
    return wire.Parcel(1, False, zlib.crc32(body), body)


@pytest.mark.parametrize(
    "head",
    [
        {"kind": b"|O"},
        {"kind": b">f8"},
        {"kind": b"<f4"},
        {"name": b"\xff"},
        {"dimensions": 1},
        {"dimensions": 4, "shape": (2, 3, 1)},
        {"shape": (2, 4, 0)},
        {"shape": (2**32, 2**32, 0)},
        {"dimensions": 1, "shape": (2**64 - 1, 0, 0)},
    ],
    ids=str,
)
def test_a_malformed_array_is_refused(head):
    assert with_array_head().open().arrays["table"].shape == (2, 3)
    with pytest.raises(wire.BadMessageError, match="malformed"):
        with_array_head(**head).open()


MISFITS = {
    "missing": lambda array: None,
    "of another type": lambda array: array.astype(np.float32),
    "a single number": lambda array: np.asarray(array.flat[0]),
    "with another dimension": lambda array: array[None],
    "short": lambda array: array[:-1],
}


@pytest.mark.parametrize("misfit", MISFITS)
@pytest.mark.parametrize("is_whole", [False, True])
def test_arrays_that_do_not_fit_the_policy_change_nothing(learner, is_whole, misfit):
    first, _ = learner.publish()
    good = learner.whole_snapshot() if is_whole else first
    for name in ("points", "actions", "values"):
        arrays = good.arrays | {name: MISFITS[misfit](good.arrays[name])}
        sent = replace(good, arrays={name: array for name, array in arrays.items() if array is not None})
        held = HeldPolicy(learner.epoch)
        with pytest.raises(ValueError):
            held.adopt(assembled(wire.encode_snapshot(sent)))
        assert (held.snapshot, held.policy.size) == (0, 0)


def test_an_algorithm_that_is_not_installed_is_a_bad_message(learner):
    status = STATUS.model_copy(update={"epoch": learner.epoch}).model_dump_json().replace("concurrent", "unheard-of")
    with pytest.raises(wire.BadMessageError, match="'unheard-of', not one of those installed"):
        decode(Status, status.encode())
    learner.publish()
    (message,) = wire.encode_snapshot(learner.whole_snapshot())
    body = bytes(wire.Assembler().add(wire.unseal(message)[1]).body).replace(b"concurrent", b"unheard-of")
    with pytest.raises(wire.BadMessageError, match="'unheard-of', not one of those installed"):
        wire.Parcel(1, True, zlib.crc32(body), body).open()


def test_statuses_and_orders():
    for message in (STATUS, OrderMessage(order="stop", name="n")):
        payload = message.model_dump_json().encode()
        assert decode(type(message), payload).model_dump_json().encode() == payload
        for other in [*damaged(payload), b"null", b"[" * 50_000, payload.replace(b'"format":1', b'"format":2')]:
            with contextlib.suppress(wire.BadMessageError):
                decoded = decode(type(message), other)
                assert decoded.format == 1
                assert message is not STATUS or status_text([decoded]).replace("\n", "").isprintable()


def test_a_download_goes_on_after_a_loss_and_restarts_if_its_snapshot_is_gone(learner, monkeypatch):
    monkeypatch.setattr(wire, "_CHUNK_BYTES", 20)
    learner.publish()
    shelf, download, now_ns, accepted = Shelf(learner.whole_snapshot), Download(), 0, []
    for turn in range(100):
        now_ns += 10**9
        if turn == 2:
            learner.publish()
            shelf.tidy(now_ns + 10**10)
            accepted.clear()
        answer = shelf.answer(download.request(now_ns), learner.published, now_ns)
        accepted += [one for one in answer[:5] + answer[6:] if download.accept(wire.unseal(one)[1], now_ns)]
        if download.done:
            break
    assert assembled(accepted).number == 2
    assert assembled(accepted).digest() == learner.whole_snapshot().digest()
