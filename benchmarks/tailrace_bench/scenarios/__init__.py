"""tailrace's own performance targets: `python -m tailrace_bench.scenarios NAME`. They need Linux and psutil."""
