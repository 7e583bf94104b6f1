"""HTTP/1.1 on trio and llhttp, in both directions, tuned for streams that send a few bytes at a time."""
