"""Operators and the properties they read. Each calls one function and reports.

Modules here import the rest of the package inside their functions, so that enabling is instant.
"""
