"""The handlers. Each declares the literals of some ops as sites, and the equations that tie them."""

from . import control_flow, padding, pools, reshape, resize, sizes, slices

__all__ = ["control_flow", "padding", "pools", "reshape", "resize", "sizes", "slices"]
