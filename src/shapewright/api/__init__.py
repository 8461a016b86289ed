"""The public functions, one to a module, so that each imports only what it needs."""
