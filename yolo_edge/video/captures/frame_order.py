"""Whether an H.264 or H.265 stream promises that its frames come in the order in which they are shown.

The promise is in the sequence parameter set (SPS). The comments name its fields as the two standards do.
"""

from typing import Iterator

_H265_SPS = 33
_H264_BASELINE = 66
_H264_HIGH_PROFILES = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}
_CHROMA_444, _EXTENDED_ASPECT_RATIO = 3, 255


class _Bits:
    """Reads a header's fields, and raises EOFError past its end."""

    def __init__(self, content: bytes) -> None:
        self._bits, self._position = "".join(f"{byte:08b}" for byte in content), 0

    def read(self, count: int = 1) -> int:
        start, self._position = self._position, self._position + count
        if self._position > len(self._bits):
            raise EOFError
        return int("0" + self._bits[start : self._position], 2)

    def golomb(self) -> int:
        zeros = 0
        while not self.read():
            zeros += 1
        return (1 << zeros) - 1 + self.read(zeros)

    def signed_golomb(self) -> int:
        code = self.golomb()
        return (code + 1) // 2 if code % 2 else -code // 2

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()

    def units(self, count: int) -> Iterator["_Bits"]:
        """Yield NAL units that each follow their length, without the bytes that escape start codes."""
        for _ in range(count):
            length = self.read(16)
            yield _Bits(self.read(8 * length).to_bytes(length, "big").replace(b"\0\0\3", b"\0\0"))


def promises_order(media_type: str, configuration: bytes) -> bool:
    """Judge a decoder configuration record, which caps call `codec_data`. A damaged one promises nothing."""
    judge = {"video/x-h264": _h264_verdicts, "video/x-h265": _h265_verdicts}.get(media_type)
    try:
        verdicts = [] if judge is None else list(judge(_Bits(configuration)))
    except EOFError:
        return False
    return bool(verdicts) and all(verdicts)


def _h264_verdicts(record: _Bits) -> Iterator[bool]:
    record.read(5 * 8 + 3)  # up to numOfSequenceParameterSets
    return map(_h264_keeps_order, record.units(record.read(5)))


def _h264_keeps_order(sps: _Bits) -> bool:
    sps.read(8)  # the NAL header
    profile = sps.read(8)
    sps.read(16)  # the constraints and the level
    sps.golomb()  # seq_parameter_set_id
    if profile in _H264_HIGH_PROFILES:
        _skip_h264_high_fields(sps)
    sps.golomb()  # log2_max_frame_num_minus4
    order_type = sps.golomb()  # pic_order_cnt_type
    if order_type == 2:  # which derives the order of display from that of decoding
        return True
    if order_type == 0:
        sps.golomb()  # log2_max_pic_order_cnt_lsb_minus4
    else:
        sps.read()  # delta_pic_order_always_zero_flag
        sps.skip_golombs(2)  # two offsets
        sps.skip_golombs(sps.golomb())  # offset_for_ref_frame
    _skip_h264_frame_fields(sps)
    if sps.read() and _reach_h264_restrictions(sps):  # vui_parameters_present_flag
        sps.read()  # motion_vectors_over_pic_boundaries_flag
        sps.skip_golombs(4)  # limits on sizes and on motion vectors
        return sps.golomb() == 0  # max_num_reorder_frames
    return profile == _H264_BASELINE  # which has no B-frames


def _skip_h264_high_fields(sps: _Bits) -> None:
    is_444 = sps.golomb() == _CHROMA_444
    sps.read(is_444)  # separate_colour_plane_flag
    sps.skip_golombs(2)  # the bit depths
    sps.read()  # qpprime_y_zero_transform_bypass_flag
    if sps.read():  # seq_scaling_matrix_present_flag
        for index in range(12 if is_444 else 8):
            if sps.read():
                _skip_scaling_list(sps, 16 if index < 6 else 64)


def _skip_scaling_list(sps: _Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        scale = (scale + sps.signed_golomb()) % 256
        if scale == 0:  # which ends the list early
            return


def _skip_h264_frame_fields(sps: _Bits) -> None:
    sps.golomb()  # max_num_ref_frames
    sps.read()  # gaps_in_frame_num_value_allowed_flag
    sps.skip_golombs(2)  # the width and the height
    if not sps.read():  # frame_mbs_only_flag
        sps.read()  # mb_adaptive_frame_field_flag
    sps.read()  # direct_8x8_inference_flag
    if sps.read():  # frame_cropping_flag
        sps.skip_golombs(4)


def _reach_h264_restrictions(vui: _Bits) -> bool:
    """Read the video usability information up to its bitstream restrictions, and return whether it has any."""
    if vui.read() and vui.read(8) == _EXTENDED_ASPECT_RATIO:
        vui.read(32)
    if vui.read():  # overscan_info_present_flag
        vui.read()
    if vui.read():  # video_signal_type_present_flag
        vui.read(4)
        if vui.read():  # colour_description_present_flag
            vui.read(24)
    if vui.read():  # chroma_loc_info_present_flag
        vui.skip_golombs(2)
    if vui.read():  # timing_info_present_flag
        vui.read(65)
    buffer_models = [_skip_buffer_model(vui) for _ in ("NAL", "VCL")]
    vui.read(any(buffer_models))  # low_delay_hrd_flag
    vui.read()  # pic_struct_present_flag
    return bool(vui.read())


def _skip_buffer_model(vui: _Bits) -> bool:
    """Return whether there were HRD parameters to skip."""
    if not vui.read():
        return False
    count = vui.golomb() + 1
    vui.read(8)  # two scales
    for _ in range(count):
        vui.skip_golombs(2)  # a bit rate and a buffer size
        vui.read()  # cbr_flag
    vui.read(20)  # four lengths
    return True


def _h265_verdicts(record: _Bits) -> Iterator[bool]:
    record.read(22 * 8)  # up to numOfArrays
    for _ in range(record.read(8)):
        is_sps = record.read(8) % 64 == _H265_SPS
        yield from (_h265_keeps_order(unit) for unit in record.units(record.read(16)) if is_sps)


def _h265_keeps_order(sps: _Bits) -> bool:
    sps.read(16 + 4)  # the NAL header, and sps_video_parameter_set_id
    further_layers = sps.read(3)  # sps_max_sub_layers_minus1
    sps.read(1 + 96)  # sps_temporal_id_nesting_flag, and the general profile, tier and level
    if further_layers:
        flags = [(sps.read(), sps.read()) for _ in range(8)][:further_layers]
        sps.read(sum(88 * has_profile + 8 * has_level for has_profile, has_level in flags))
    sps.golomb()  # sps_seq_parameter_set_id
    sps.read(sps.golomb() == _CHROMA_444)  # separate_colour_plane_flag
    sps.skip_golombs(2)  # the width and the height
    if sps.read():  # conformance_window_flag
        sps.skip_golombs(4)
    sps.skip_golombs(3)  # the bit depths, and log2_max_pic_order_cnt_lsb_minus4
    if sps.read():  # sps_sub_layer_ordering_info_present_flag
        sps.skip_golombs(3 * further_layers)  # The last layer's limits are the highest.
    sps.golomb()  # sps_max_dec_pic_buffering_minus1
    return sps.golomb() == 0  # sps_max_num_reorder_pics
