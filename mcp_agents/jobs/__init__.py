"""Admits, bounds, stores and finds work. Records go in and out, and nothing is rendered here."""
