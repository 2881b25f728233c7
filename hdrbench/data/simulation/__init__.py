"""Synthesizing LDR frames from HDR images, for prepared datasets and for training streams.

The bytes of prepared datasets depend on the order in which random numbers are drawn. A variation that is off must
therefore draw none: test it with `distributions.sample_event`.
"""
