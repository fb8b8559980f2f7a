"""SC-NDB as published. Equation numbers are the paper's.

``bridge`` has Eq. 2 and 3, ``network`` Eq. 4 and 6, and ``nested`` Eq. 7 to 9. The loss, Eq. 11,
is in ``scndb_training.fitting.nested_loss``.
"""
