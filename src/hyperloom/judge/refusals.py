"""Why a variant goes no further. The judge turns each into a result."""


class WrongError(Exception):
    """It disagrees with the original, or cheats."""


class UnfitError(Exception):
    """It is not worth running on the target."""


class UnprovedError(Exception):
    """Nothing speaks against it, but the evidence cannot show that it is right."""


class NotRunError(UnprovedError):
    def __init__(self) -> None:
        super().__init__("the patch changes nothing that runs on the device, on any case")
