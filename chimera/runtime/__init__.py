"""Everything that a logged model needs in order to predict.

Each model ships a copy of this package under another name, so imports here are relative and
nothing else from chimera may be used.
"""
