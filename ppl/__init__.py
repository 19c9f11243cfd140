"""A small text language for probabilistic models."""

import os

# In a checkout, backends/, grammars/ and models/ lie beside this package instead of inside it.
if not os.path.isdir(os.path.join(__path__[0], "backends")):
    __path__.append(os.path.dirname(__path__[0]))
