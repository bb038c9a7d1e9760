"""Benchmarks that run shunt and baseline tools on the same workloads in one run."""
