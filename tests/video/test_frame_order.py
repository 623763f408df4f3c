"""Parameter sets of kinds that cameras send and x264 does not. test_gstreamer_decoder.py has real encoders' sets."""

import pytest

from yolo_edge.video.captures.frame_order import promises_order

BASELINE, MAIN, HIGH = 66, 77, 100
ORDER_TYPE_0, ORDER_TYPE_1 = "1 1", "010 0 010 011 011 010 00100"
# 4:2:0 and 8 bits, then one list that ends at once, one of 16 entries, and six that are absent
SCALING_LISTS = "010 1 1 0 1" + " 1 000010001" + " 1 " + "1" * 16 + " 000000"
FRAME = "010 0 00100 00100 1 1 0"


def restricted(reordered):
    """Return video usability information that holds only the restrictions."""
    return f"1 00000000 1 1 1 1 1 1 {reordered} 010"


def record(profile, high_fields, order, usability):
    bits = f"1 {high_fields} 1 {order} {FRAME} {usability} 1".replace(" ", "")
    bits += "0" * (-len(bits) % 8)
    sps = bytes([0x67, profile, 0, 30]) + int(bits, 2).to_bytes(len(bits) // 8, "big")
    return bytes([1, profile, 0, 30, 0xFF, 0xE1, 0, len(sps)]) + sps


@pytest.mark.parametrize(
    "fields, in_order",
    [
        ((BASELINE, "", ORDER_TYPE_0, "0"), True),
        ((BASELINE, "", ORDER_TYPE_0, restricted("010")), False),
        ((MAIN, "", ORDER_TYPE_0, "0"), False),
        ((MAIN, "", ORDER_TYPE_0, "1 00000000 0"), False),
        ((MAIN, "", ORDER_TYPE_1, restricted("1")), True),
        ((MAIN, "", ORDER_TYPE_1, restricted("010")), False),
        ((HIGH, SCALING_LISTS, ORDER_TYPE_0, restricted("1")), True),
        ((HIGH, SCALING_LISTS, ORDER_TYPE_0, restricted("010")), False),
    ],
)
def test_only_a_declaration_or_the_baseline_profile_is_a_promise(fields, in_order):
    assert promises_order("video/x-h264", record(*fields)) == in_order


def test_another_codec_promises_nothing():
    assert not promises_order("video/mpeg", record(BASELINE, "", ORDER_TYPE_0, "0"))
