"""The parent's side of compiles: admission, batching, other nodes and progress."""
