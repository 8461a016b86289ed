"""`--batch-first`: axis 0 of every input and output is exactly the batch, as a server's batching needs."""

from .edit import put_batch_first

__all__ = ["put_batch_first"]
