"""Each protocol's mapping to and from the IR. Bytes in, events out, or the reverse: nothing here does I/O."""
