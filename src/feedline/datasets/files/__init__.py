"""Layouts that have a file for each image, found by listing folders."""
