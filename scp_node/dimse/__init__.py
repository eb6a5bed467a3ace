"""The acceptor's side of the DICOM upper layer (PS3.8), and of C-ECHO and C-STORE (PS3.7).

pynetdicom reads and writes the association's set-up. Its data path polls, and holds a whole instance in memory before
anybody may refuse it, so that part is ours.
"""
