"""The Python array API standard, 2024.12, in files named after its sections.

A function may take more than the standard asks, so that NumPy's function of the same name can be sent to it too.
"""
