"""QONNX and QCDQ models, as FPGA dataflow designs compute them.

Each convolution is an integer sum. All that lies between it and the next quantiser, such as the
scales, a bias, a batch norm and a ReLU, is folded into thresholds on that sum.
"""
