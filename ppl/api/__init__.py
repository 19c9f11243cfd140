"""The methods of `ppl.Model`, as thin mixins, and the results that they return."""
