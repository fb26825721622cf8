"""How far a model can be trusted, measured on steps that it never saw."""
