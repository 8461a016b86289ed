"""Fourier transforms and their windows."""

from __future__ import annotations

from collections.abc import Iterator

from ..graph import Info, dtypes
from .call import Op, normal_axis
from .lanes import Lane, lane_rule, leading, other_axes, setting
from .properties import describe_op
from .registry import Param, shape_rule


def _transformed_axis(op: Op, rank: int) -> int:
    return op.axis(rank, 1 if op.opset < 20 else -2)


describe_op("DFT", traits="sums", inputs="data size axis")


@shape_rule("DFT", same_type=True, dft_length=Param(1), axis=Param(2, 20))
def dft(op: Op, x: Info, *_: Info | None) -> Info:
    dims, axis = list(x.dims), _transformed_axis(op, x.rank)
    to_real = op.attr("inverse") and op.attr("onesided")
    (length,) = op.requested("dft_length", (2 * (dims[axis] - 1) if to_real else dims[axis],))
    dims[axis] = length // 2 + 1 if op.attr("onesided") and not to_real else length
    return x.with_shape(*dims[:-1], 1 if to_real else 2)


@lane_rule("DFT")
def dft_lanes(op: Op, x: Info, *_: Info | None) -> Iterator[Lane]:
    axis = _transformed_axis(op, x.rank)
    return other_axes(op, [axis, x.rank - 1], new=setting(axis=axis + 1))


describe_op("STFT", traits="sums", inputs="data setting weight setting")


@shape_rule("STFT", same_type=True, frame_step=Param(1), frame_length=Param(3))
def stft(op: Op, x: Info, _: Info, window: Info | None = None, __: Info | None = None) -> Info:
    dims = op.unknown_shape(3) if x.shape is None else x.shape
    samples = dims[normal_axis(1, len(dims))]
    (step,) = op.requested("frame_step")
    (length,) = op.requested("frame_length", (samples,) if window is None else op.shape_of(window, 1))
    op.at_most(length, samples, "a signal as long as one frame")
    bins = length // 2 + 1 if op.attr("onesided", 1) else length
    return x.with_shape(dims[0], (samples - length) // step + 1, bins, 2)


lane_rule("STFT")(leading(0))


describe_op("HannWindow", "HammingWindow", "BlackmanWindow", traits="creates", inputs="size")


@shape_rule("HannWindow", "HammingWindow", "BlackmanWindow", size=Param(0))
def window(op: Op, _: Info) -> Info:
    return Info(op.integer("output_datatype", dtypes.FLOAT), op.requested("size"))


describe_op("MelWeightMatrix", traits="creates", inputs="size size setting...")


@shape_rule("MelWeightMatrix", num_mel_bins=Param(0), dft_length=Param(1))
def mel_weights(op: Op, *_: Info) -> Info:
    (length,), (bins,) = op.requested("dft_length"), op.requested("num_mel_bins")
    return Info(op.integer("output_datatype", dtypes.FLOAT), (length // 2 + 1, bins))
