"""Measurements that are too slow or too noisy for the tests: nox -s benchmark -- --help"""
