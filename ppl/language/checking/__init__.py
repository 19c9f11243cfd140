"""From a syntax tree to the model IR, with every fault that can be found on the way."""
