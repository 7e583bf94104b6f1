"""Turn a saved Chat stream into an Anthropic one, with no engine and no event loop.

python translate_stream.py < saved.sse
"""

import sys

import tailrace

REQUEST = b'{"model": "saved", "max_tokens": 1024, "stream": true, "messages": [{"role": "user", "content": "Hi"}]}'

translation = tailrace.Translation(REQUEST, client="anthropic", upstream="chat")
for line in sys.stdin.buffer:
    sys.stdout.buffer.write(translation.feed(line))
sys.stdout.buffer.write(translation.close())
