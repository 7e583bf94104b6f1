"""`tailrace serve`: a supervisor, and workers that each run an engine behind the HTTP server."""
