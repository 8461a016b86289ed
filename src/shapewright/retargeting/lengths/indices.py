"""Its handlers are in `tables`."""
