"""Moment matching: the state stays Gaussian, with the exact mean and covariance of each step.

Reference: Deisenroth and Rasmussen, ICML 2011; Deisenroth, Fox and Rasmussen, TPAMI 2015.
"""
