"""SGLang imports far more than one model calls."""

import sys


def stand_in(package, parts):
    """The package and these submodules then have a function of any name, which raises."""

    def function_named(name):
        if name.startswith("__"):
            raise AttributeError(name)

        def absent(*args, **kwargs):
            raise NotImplementedError(f"{package}.{name} has no stand-in")

        return absent

    sys.modules[package].__getattr__ = function_named
    sys.modules.update({f"{package}.{part}": sys.modules[package] for part in parts})
