"""Elements into the lanes of words, and out again."""

from math import gcd

import numpy as np

from refmodel.fixed import Array, NumberType
from refmodel.memory.storage import Storage
from refmodel.memory.words import from_bytes, limb_type, resized


def pack(elements: Array, storage: Storage) -> Array:
    """The limbs of words, from a row of elements for each."""
    bits = storage.type.bits
    if storage.lane_order == "high":
        elements = elements[:, ::-1]
    patterns: Array = np.ascontiguousarray(elements).view(f"u{elements.itemsize}")
    patterns = patterns.astype(limb_type(bits), copy=False)
    if bits == 8 * patterns.itemsize:
        return from_bytes(patterns.view(np.uint8))
    patterns = patterns & ((1 << bits) - 1)
    if storage.lanes == 1:
        return patterns
    limb = limb_type(storage.width)
    step = 8 * limb.itemsize
    groups, lanes, limbs = _grouping(storage)
    grouped = _widened(patterns, groups * lanes).reshape(-1, lanes)
    packed = np.zeros((len(grouped), limbs), limb)
    for lane in range(lanes):
        at, shift = divmod(lane * bits, step)
        pattern = grouped[:, lane].astype(limb)
        packed[:, at] |= pattern << shift
        if shift + bits > step:
            packed[:, at + 1] |= pattern >> (step - shift)
    return resized(packed.reshape(len(elements), groups * limbs), storage.width)


def unpack(words: Array, storage: Storage) -> Array:
    """The bit patterns in the lanes of `words`: a row for each word, first element first."""
    bits = storage.type.bits
    element = limb_type(bits)
    if storage.lanes == 1 or bits == 8 * element.itemsize:
        patterns = np.ascontiguousarray(words).view(element)
    else:
        step = 8 * words.itemsize
        groups, lanes, limbs = _grouping(storage)
        grouped = _widened(words, groups * limbs).reshape(-1, limbs)
        patterns = np.empty((len(grouped), lanes), element)
        for lane in range(lanes):
            at, shift = divmod(lane * bits, step)
            pattern = grouped[:, at] >> shift
            if shift + bits > step:
                pattern |= grouped[:, at + 1] << (step - shift)
            patterns[:, lane] = pattern
        patterns &= (1 << bits) - 1
        patterns = patterns.reshape(len(words), groups * lanes)
    patterns = patterns[:, : storage.lanes]
    return patterns[:, ::-1] if storage.lane_order == "high" else patterns


def stored_values(patterns: Array, type: NumberType) -> Array:
    """The integers that these bit patterns stand for."""
    values = patterns.view(type.dtype)
    if type.signed and type.bits < 8 * values.itemsize:
        sign = 1 << type.bits - 1
        values = (values ^ sign) - sign
    return values


def _grouping(storage: Storage) -> tuple[int, int, int]:
    """Lanes and limbs line up again after a group: the groups in a word, and each one's size."""
    bits = storage.type.bits
    lanes = min(storage.lanes, 64 // gcd(64, bits))
    return -(-storage.lanes // lanes), lanes, -(-lanes * bits // 64)


def _widened(rows: Array, columns: int) -> Array:
    spare = columns - rows.shape[1]
    return np.pad(rows, ((0, 0), (0, spare))) if spare else rows
