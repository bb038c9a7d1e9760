"""Temporary local servers and fault-injection proxies for the tests, demo and benchmarks."""
