from .patterns import distinct, is_mask

__all__ = ["distinct", "is_mask"]
