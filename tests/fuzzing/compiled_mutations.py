"""Compiled files with changed tables and repaired checksums, given to the C library and to `load`."""

import functools
import struct
import tempfile
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np

import ulna
from compiled.c_library import CError, Session
from compiled.support import ENTRY, FOOTER, TAGS, sections, value_offsets, with_checksums_repaired
from fuzzing import values
from fuzzing.campaign import RAN, REFUSED
from fuzzing.plan_mutations import cap_memory
from shapes.test_plans import WORK
from ulna.core.machine import supported_isas
from ulna.plans.stored import PLANS

# Compiling takes far longer than a case, so consecutive cases share a file.
_CASES_OF_A_FILE = 100


@functools.lru_cache(1)
def _compiled(model, isa):
    with tempfile.TemporaryDirectory() as folder:
        try:
            ulna.load(model, threads=1).save(path := Path(folder, "model"), isas=[isa])
        except ulna.Error:
            return None
        data = path.read_bytes()
    ((start, size),) = [(offset, size) for _, kind, offset, size in sections(data) if kind == PLANS]
    return data, [*value_offsets(data, start, start + size)], range(start, start + size)


def _mutate(random, data, offsets, plans):
    def change_number(at):
        struct.pack_into("<q", data, at, values.integer(random, struct.unpack_from("<q", data, at)[0], 64))

    match random.choices(range(5), [12, 2, 2, 1, 1])[0]:
        case 0:  # early values belong to the variant that runs
            change_number(1 + offsets[int(random.random() ** 2 * len(offsets))])
        case 1:
            data[random.choice(offsets)] = random.choice(TAGS)
        case 2:
            data[random.choice(plans)] = random.randrange(256)
        case 3:
            data[random.randrange(len(data) - FOOTER.size)] = random.randrange(256)
        case 4:
            entries = [at + field for at, *_ in sections(data) for field in range(0, ENTRY.size, 8)]
            change_number(random.choice([*entries, len(data) - FOOTER.size, len(data) - FOOTER.size + 8]))


def attempt(seeds, number):
    cap_memory()
    choosing, random = Random(number // _CASES_OF_A_FILE), Random(number)
    model, feed = choosing.choice(seeds)
    if choosing.random() < 0.2:
        proto, feeds, _ = choosing.choice(list(WORK.values()))
        model, feed = proto.SerializeToString(), choosing.choice(feeds[:3])
    if not (compiled := _compiled(model, choosing.choice(supported_isas()))):
        return REFUSED
    data = bytearray(compiled[0])
    for _ in range(random.choice([1, 1, 2])):
        _mutate(random, data, *compiled[1:])
    data = with_checksums_repaired(data)
    with suppress(CError, ulna.Error):
        if random.random() < 0.2:
            ulna.load(data, threads=1).run(feed)
            return RAN
        with Session(data, random.choice([1, 2])) as session:
            given = {x.name: feed.get(x.name.decode(errors="replace"), np.ones(1)) for x in session.inputs}
            session.run(given, keep=np.shape)
        return RAN
    return REFUSED
