"""Cursor's agent protocol as a source of IR events, and the account logins and token refresh that go with it.

A request goes down this list, and its answer comes back up:

    prompt, target    what to ask, and where; plain data that may cross to another process
    runs, parks       the owner of every run: resume a parked one, or start cold
    turn              one client response, as IR events
    run               one upstream stream, which may span many turns
    dialogue          what each server message means and how it is answered, without I/O
    connect, http2    envelopes, and the stream that carries them

Nothing is imported here: a worker that only lowers prompts should not load protobuf, h2 or httpx.
"""
