"""Readers for the sources other than delimited text."""
