"""Layouts that keep many samples in each file: TFRecords, tars and Parquet."""
