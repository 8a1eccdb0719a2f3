"""Layouts that name or hold their images in rows: lists, tables and Python objects."""
