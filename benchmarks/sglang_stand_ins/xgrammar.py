"""SGLang names this type in its API, and uses it only for structured output."""

StructuralTag = dict
