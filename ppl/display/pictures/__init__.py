"""Pictures: a `Scene` says what to show, Graphviz places it, and ppl draws it as SVG."""
