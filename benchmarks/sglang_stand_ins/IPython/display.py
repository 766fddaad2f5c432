"""SGLang imports these for its notebooks."""

HTML = display = None
