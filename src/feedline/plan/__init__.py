"""The contract between transforms and devices: what is to be done to each sample, as data."""
